"""Builds vocabularies from the training log, and turns any log into their ids."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data import mind
from nnr_jax.data.columns import require_column
from nnr_jax.data.fields import COLUMN, ONE_HOT, PIECES, VOCABULARY_OF, Fields
from nnr_jax.data.folder import Folder
from nnr_jax.data.location import Frame, Location
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.split import Note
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

    folder: Folder
    fields: dict[str, Ragged]

    def tokens(self, vocabulary: str) -> list[str]:
        """Every use of a token of this vocabulary, field after field."""
        return [t for name in self.names(vocabulary) for t in self.fields[name].values.tolist()]

    def names(self, vocabulary: str) -> list[str]:
        return [name for name in self.fields if VOCABULARY_OF[name] == vocabulary]

    def vector_files(self, vocabulary: str) -> Iterator[Location]:
        for root in [root for root in self.folder.roots if not isinstance(root, Frame)]:
            paths = (root / name for name in VECTOR_FILES.get(vocabulary, ()))
            yield from [path for path in paths if path.is_file()][:1]


def build_vocabularies(train: Tokenized, fields: Fields, words: Vectors) -> dict[str, Vocabulary]:
    """Only what training impressions mention gets a row, so that no row stays random."""
    users = sorted(pc.unique(train.folder.impressions.users).to_pylist())
    vocabularies = {"users": Vocabulary(users)}
    for name in sorted({VOCABULARY_OF[field] for field in fields.names}):
        tokens = set(train.tokens(name)) - {NO_ENTITY}
        vectors = words if name == "words" else Vectors.empty(0)
        if name in VECTOR_FILES:
            path = next(train.vector_files(name), None)
            vectors = read_vectors(path, tokens) if path else Vectors.empty(DEFAULT_ENTITY_WIDTH)
            tokens &= fields.frequent_entities(train.folder.news)
        vocabularies[name] = Vocabulary(sorted(tokens), vectors)
    for name in fields.columns:
        labels = sorted(set(train.folder.news["category"])) if name == ONE_HOT else []
        width = len(labels) or require_column(train.folder, name).shape[1]
        vocabularies[COLUMN + name] = Vocabulary(labels, Vectors.empty(width))
    if fields.title_reader:
        vocabularies[PIECES] = fields.title_reader.vocabulary(train.folder.news["title"].tolist())
    return vocabularies


def with_own_entities(
    vocabularies: Mapping[str, Vocabulary], log: Tokenized, note: Note
) -> dict[str, Vocabulary]:
    """The vocabularies, with vectors for new entities from the log's own folders."""
    extended = dict(vocabularies)
    # Frozen vectors mean nothing to a model whose trained rows did not start from their like.
    for name in [name for name, it in vocabularies.items() if it.pretrained.tokens]:
        for path in log.vector_files(name):
            vectors = read_vectors(path, log.tokens(name))
            if extended[name].agrees_with(vectors):
                extended[name] = extended[name].with_vectors(vectors)
            else:
                note(
                    f"warning: {path} is not used, since training had other vectors for its {name}"
                )
    return extended


def encode(log: Tokenized, fields: Fields, vocabularies: Mapping[str, Vocabulary]) -> Log:
    arrays, frozen = {}, {}
    for name in {VOCABULARY_OF[field] for field in fields.names}:
        ids, rows = vocabularies[name].encode(log.tokens(name))
        if len(rows):
            frozen[name] = rows
        for field in log.names(name):
            tokens = log.fields[field]
            own, ids = np.split(ids, [len(tokens.values)])
            arrays[field] = tokens.with_values(own).padded(fields.width(field))
    for name in fields.columns:
        arrays[name] = _column(log.folder, name, vocabularies[COLUMN + name])
    users: pa.DictionaryArray = log.folder.impressions.users.dictionary_encode()
    user_ids, _ = vocabularies["users"].encode(users.dictionary.to_pylist())
    return Log(
        articles=Articles(
            ids=log.folder.news["id"].to_numpy(object),
            titles=log.folder.news["title"].to_numpy(object),
            categories=pd.factorize(log.folder.news["category"])[0],
            fields=arrays,
            frozen=frozen,
        ),
        impressions=log.folder.impressions,
        user_ids=user_ids[users.indices.to_numpy()],
        files=log.folder.files,
    )


def add_titles(
    encoded: Sequence[Log],
    fields: Fields,
    vocabularies: Mapping[str, Vocabulary],
    note: Note,
) -> None:
    """Gives the encoded logs the field that a language model reads, if there is one."""
    if fields.title_reader:
        read = fields.title_reader.read(
            [it.articles.titles.tolist() for it in encoded], vocabularies[PIECES], note
        )
        for log, (ids, frozen) in zip(encoded, read, strict=True):
            log.articles.fields[PIECES] = ids
            if len(frozen):
                log.articles.frozen[PIECES] = frozen


def _column(folder: Folder, name: str, vocabulary: Vocabulary) -> np.ndarray:
    width = vocabulary.pretrained.width
    if name == ONE_HOT:
        places = pd.Index(vocabulary.trained).get_indexer(folder.news["category"])
        return (places[:, None] == np.arange(width)).astype(np.float32)
    if (values := require_column(folder, name)).shape[1] != width:
        raise InputError(f"{folder}: {name!r} must be {width} wide, as it was in training")
    return values
