"""Builds the vocabularies from the training log, and gives later logs' new tokens their vectors."""

import collections
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow.compute as pc

from nnr_jax.data.article_vectors import ARTICLE_VECTORS
from nnr_jax.data.columns import require_column
from nnr_jax.data.fields import (
    CATEGORY_INDEX,
    VOCABULARY_OF,
    Fields,
    TokenizedLog,
    column_vocabulary,
)
from nnr_jax.data.location import Location
from nnr_jax.data.text import NO_ENTITY
from nnr_jax.data.vectors import Vectors, read_vectors
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError
from nnr_jax.notes import note

DEFAULT_WORD_WIDTH, DEFAULT_ENTITY_WIDTH = 300, 100
LEAST_COVERAGE = 0.05
# The vocabularies whose vectors lie beside a log's files.
OF_ENTITIES = ("entities", "contexts")


def build_vocabularies(
    logs: Mapping[str, TokenizedLog], fields: Fields, word_vectors: Path | None
) -> dict[str, Vocabulary]:
    """The vocabularies of the "train" log. The other logs only add frozen word vectors.

    Only what training impressions mention gets a trainable row, so that no row stays random.
    """
    train = logs["train"]
    read_once = functools.cache(read_vectors)  # DKN's entities and contexts may share a file.
    users = sorted(pc.unique(train.log.impressions.users).to_pylist())
    vocabularies = {"users": Vocabulary(users)}
    for name in sorted({VOCABULARY_OF[field] for field in fields.names}):
        tokens = frozenset(train.tokens(name)) - {NO_ENTITY}
        if name in OF_ENTITIES:
            files = train.log.vector_files(name)
            vectors = read_once(files[0], tokens) if files else Vectors.empty(DEFAULT_ENTITY_WIDTH)
            frequent = sorted(tokens & fields.frequent_entities(train.log.articles))
            vocabularies[name] = _with_files(Vocabulary(frequent, vectors), name, files[1:], tokens)
        elif name == "words":
            vocabularies[name] = Vocabulary(
                sorted(tokens), _word_vectors(logs, fields, word_vectors)
            )
        else:
            vocabularies[name] = Vocabulary(sorted(tokens))
    if train.vectors is not None:
        vocabularies[ARTICLE_VECTORS] = Vocabulary([], Vectors.empty(train.vectors.shape[1]))
    for name in fields.columns:
        if name == CATEGORY_INDEX:
            categories = sorted(set(train.log.articles["category"]))
            vocabulary = Vocabulary(categories, Vectors.empty(len(categories)))
        else:
            vocabulary = Vocabulary([], Vectors.empty(require_column(train.log, name).shape[1]))
        vocabularies[column_vocabulary(name)] = vocabulary
    return vocabularies


def with_entities_of(
    log: TokenizedLog, vocabularies: Mapping[str, Vocabulary]
) -> dict[str, Vocabulary]:
    """The vocabularies, with vectors for new entities from the log's own folders."""
    return {
        name: _with_files(vocabulary, name, log.log.vector_files(name), log.tokens(name))
        if name in OF_ENTITIES
        else vocabulary
        for name, vocabulary in vocabularies.items()
    }


def with_words_of(log: TokenizedLog, words: Vocabulary, path: Path, fields: Fields) -> Vocabulary:
    """A trained run's words, with vectors for the log's new ones from the run's vector file."""
    if not words.pretrained.tokens:
        raise InputError(f"{path} cannot be used: the run trained without word vectors")
    vectors = read_vectors(path, log.tokens("words"), fields.fold_case)
    if not words.agrees_with(vectors):
        raise InputError(f"{path} does not hold the same vectors as training used")
    return words.with_vectors(vectors)


def describe_coverage(
    split: str, log: TokenizedLog, vocabularies: Mapping[str, Vocabulary]
) -> None:
    """Notes how many of the log's words and entities have a pretrained vector."""
    for name in [name for name in ("words", "entities") if name in vocabularies]:
        vocabulary = vocabularies[name]
        uses = collections.Counter(log.tokens(name))
        del uses[NO_ENTITY]
        if not uses:
            note(f"{name}: this view is empty, since the {split} articles have none")
        elif not vocabulary.pretrained.tokens:
            note(f"{name}: {len(vocabulary.trained):,} trained, with no pretrained vectors")
        else:
            share = vocabulary.coverage(dict.fromkeys(uses, 1))
            note(
                f"{name}: {len(vocabulary.trained):,} trained; {vocabulary.pretrained.width}-d "
                f"vectors cover {share:.1%} of the {split} {name} and "
                f"{vocabulary.coverage(uses):.1%} of their uses; "
                f"{round((1 - share) * len(uses)):,} have none"
            )


def _word_vectors(logs: Mapping[str, TokenizedLog], fields: Fields, path: Path | None) -> Vectors:
    uses = collections.Counter(logs["train"].tokens("words"))
    if not path or not uses:
        return Vectors.empty(DEFAULT_WORD_WIDTH)
    words = (word for log in logs.values() for word in log.tokens("words"))
    vectors = read_vectors(path, words, fields.fold_case)
    if (share := Vocabulary([], vectors).coverage(uses)) < LEAST_COVERAGE:
        raise InputError(
            f"{path} matches almost no word ({share:.1%} of the training text); its lines must "
            "start with words of the articles' language, or set data.word_vectors=None"
        )
    return vectors


def _with_files(
    vocabulary: Vocabulary, name: str, files: Iterable[Location], tokens: Iterable[str]
) -> Vocabulary:
    # Frozen vectors mean nothing to a model whose trained rows did not start from their like.
    for path in files if vocabulary.pretrained.tokens else ():
        vectors = read_vectors(path, tokens)
        if vocabulary.agrees_with(vectors):
            vocabulary = vocabulary.with_vectors(vectors)
        else:
            note(f"warning: {path} is not used, since training had other vectors for its {name}")
    return vocabulary
