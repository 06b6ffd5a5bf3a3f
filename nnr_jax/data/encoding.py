"""Builds vocabularies from the training log, and turns any log into their ids."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data import mind
from nnr_jax.data.fields import VOCABULARY_OF, Fields
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import Articles, Log
from nnr_jax.data.text import NO_ENTITY
from nnr_jax.data.vectors import Vectors, read_vectors
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError

DEFAULT_WORD_WIDTH, DEFAULT_ENTITY_WIDTH = 300, 100
# The first of these files that a folder has gives a vocabulary its vectors.
VECTOR_FILES = {
    "entities": (mind.ENTITY_VECTORS,),
    "contexts": (mind.CONTEXT_VECTORS, mind.ENTITY_VECTORS),
}


@dataclasses.dataclass(frozen=True)
class Tokenized:
    """A log whose article fields are tokens."""

    folder: mind.Folder
    fields: dict[str, Ragged]

    def tokens(self, vocabulary: str) -> list[str]:
        """Every use of a token of this vocabulary, field after field."""
        return [token for name in self.names(vocabulary) for token in self.fields[name].values]

    def names(self, vocabulary: str) -> list[str]:
        return [name for name in self.fields if VOCABULARY_OF[name] == vocabulary]

    def vector_file(self, vocabulary: str) -> Path | None:
        paths = (self.folder.path / name for name in VECTOR_FILES.get(vocabulary, ()))
        return next((path for path in paths if path.exists()), None)


def build_vocabularies(train: Tokenized, fields: Fields, words: Vectors) -> dict[str, Vocabulary]:
    """Only what training impressions mention gets a row, so that no row stays random."""
    users = sorted(pc.unique(train.folder.impressions.users).to_pylist())
    vocabularies = {"users": Vocabulary(users)}
    for name in sorted({VOCABULARY_OF[field] for field in fields.names}):
        tokens = set(train.tokens(name)) - {NO_ENTITY}
        vectors = words if name == "words" else Vectors.empty(0)
        if name in VECTOR_FILES:
            path = train.vector_file(name)
            vectors = read_vectors(path, tokens) if path else Vectors.empty(DEFAULT_ENTITY_WIDTH)
            tokens &= fields.frequent_entities(train.folder.news)
        vocabularies[name] = Vocabulary(sorted(tokens), vectors)
    return vocabularies


def add_vectors(vocabulary: Vocabulary, path: Path, tokens: list[str]) -> Vocabulary:
    """Adds frozen rows from a file, which must agree with the vectors used in training."""
    vectors = read_vectors(path, tokens)
    if not vocabulary.agrees_with(vectors):
        raise InputError(f"{path} does not hold the same vectors as those used in training")
    return vocabulary.with_vectors(vectors)


def with_own_entities(vocabularies: Mapping[str, Vocabulary], log: Tokenized) -> dict:
    """The vocabularies, with vectors for new entities from the log's own folder."""
    extended = dict(vocabularies)
    for name, vocabulary in vocabularies.items():
        # Frozen vectors mean nothing to a model whose trained rows did not start from such.
        if vocabulary.pretrained.tokens and (path := log.vector_file(name)):
            extended[name] = add_vectors(vocabulary, path, log.tokens(name))
    return extended


def encode(log: Tokenized, fields: Fields, vocabularies: Mapping[str, Vocabulary]) -> Log:
    arrays, frozen = {}, {}
    for name, vocabulary in vocabularies.items():
        ids, rows = vocabulary.encode(log.tokens(name))
        if len(rows):
            frozen[name] = rows
        for field in log.names(name):
            tokens = log.fields[field]
            own, ids = np.split(ids, [len(tokens.values)])
            arrays[field] = tokens.with_values(own).padded(fields.width(field))
    users: pa.DictionaryArray = log.folder.impressions.users.dictionary_encode()
    user_ids, _ = vocabularies["users"].encode(users.dictionary.to_pylist())
    return Log(
        articles=Articles(log.folder.news["id"].to_numpy(object), arrays, frozen),
        impressions=log.folder.impressions,
        user_ids=user_ids[users.indices.to_numpy()],
    )
