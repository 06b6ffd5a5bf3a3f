"""The article fields that a model can ask for, as tokens."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nnr_jax.data.article_vectors import ARTICLE_VECTORS, vectors_of
from nnr_jax.data.encoded import PADDING
from nnr_jax.data.log import Log
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.text import Entity, align, tokenize
from nnr_jax.data.vocabulary import Vocabulary

# The title as a language model reads it: the name of both the field and its vocabulary.
PIECES = "title_pieces"
# Columns that every log has: its place among the categories of training or -1, and that one-hot.
CATEGORY_INDEX, ONE_HOT = "category_index", "category_one_hot"
VOCABULARY_OF = {
    PIECES: PIECES,
    ARTICLE_VECTORS: ARTICLE_VECTORS,
    "title": "words",
    "abstract": "words",
    "category": "categories",
    "subcategory": "categories",
    "entities": "entities",
    "word_entities": "entities",
    "word_contexts": "contexts",
}
# These hold one token for each word of the title.
ALONG_TITLE = ("title", "word_entities", "word_contexts", PIECES)
ONE_TOKEN = ("category", "subcategory", ARTICLE_VECTORS)


def stored_column(name: str) -> str:
    """The column that a log holds for the one that a part names. One-hot rows would be too wide."""
    return CATEGORY_INDEX if name == ONE_HOT else name


def column_vocabulary(name: str) -> str:
    """The name of the vocabulary that records a column's width, and the categories' order."""
    return f"column-{ONE_HOT if name == CATEGORY_INDEX else name}"


class TitleReader(Protocol):
    """A language model, as far as the data needs to know it."""

    def read(
        self, logs: Sequence[Sequence[str]], vocabulary: Vocabulary | None
    ) -> tuple[Vocabulary, list[tuple[np.ndarray, Any]]]:
        """The vocabulary, and for each log's titles their padded ids and the frozen rows."""


@dataclasses.dataclass(frozen=True)
class TokenizedLog:
    """A log, its articles' fields as lists of tokens, and their precomputed vectors if needed."""

    log: Log
    fields: dict[str, Ragged]
    vectors: np.ndarray | None = None

    def fields_of(self, vocabulary: str) -> list[str]:
        return [name for name in self.fields if VOCABULARY_OF[name] == vocabulary]

    def tokens(self, vocabulary: str) -> list[str]:
        """Every use of a token of this vocabulary, field after field."""
        fields = (self.fields[name] for name in self.fields_of(vocabulary))
        return [token for field in fields for token in field.values.tolist()]


def title_lengths(fields: Mapping[str, Any]) -> tuple[np.ndarray, int]:
    """Each article's number of title tokens, and the most that there may be."""
    titles = fields.get(PIECES, fields.get("title"))
    if titles is None:
        return np.zeros(len(next(iter(fields.values()))), int), 0
    return (np.asarray(titles) != PADDING).sum(axis=1), titles.shape[1]


@dataclasses.dataclass(frozen=True)
class Fields:
    """What a model reads of a log, and where its texts are cut.

    `names` are the fields that are split into tokens here. A `title_reader` adds `PIECES`, and
    `reads_vectors` adds `ARTICLE_VECTORS`, from the file `article_vectors`.
    """

    names: tuple[str, ...]
    title_length: int = 30
    abstract_length: int = 50
    entities_length: int = 10
    entity_confidence: float = 0.5
    entity_count: float = 2.0
    split_unspaced: bool = True
    fold_case: bool = True
    columns: tuple[str, ...] = ()
    pair_features: tuple[str, ...] = ()
    title_reader: TitleReader | None = None
    reads_vectors: bool = False
    article_vectors: str | None = None
    drop_missing: bool = False

    def width(self, name: str) -> int:
        """The most tokens that a field keeps."""
        if name in ALONG_TITLE:
            return self.title_length
        return {"abstract": self.abstract_length, "entities": self.entities_length}.get(name, 1)

    def tokenize(self, log: Log) -> TokenizedLog:
        fields = {}
        for name in self.names:
            rows = [row[: self.width(name)] for row in self._tokens(log.articles, name)]
            tokens = np.array(list(itertools.chain.from_iterable(rows)), object)
            fields[name] = Ragged.from_lengths(tokens, np.array([len(row) for row in rows], int))
        return TokenizedLog(log, fields, self.vectors_of(log) if self.reads_vectors else None)

    def vectors_of(self, log: Log) -> np.ndarray:
        """The precomputed vector of each article."""
        file = Path(self.article_vectors) if self.article_vectors else None
        return vectors_of(log, file, self.drop_missing)

    def frequent_entities(self, articles: pd.DataFrame) -> set[str]:
        """The entities whose confidence-weighted count earns them a trainable row."""
        counts: dict[str, float] = collections.defaultdict(float)
        for column in ("title_entities", "abstract_entities"):
            for entity in itertools.chain.from_iterable(self._entities(articles, column)):
                counts[entity.id] += entity.confidence * len(entity.offsets)
        return {entity for entity, count in counts.items() if count > self.entity_count}

    def _tokens(self, articles: pd.DataFrame, name: str) -> list[list[str]]:
        if name in ("title", "abstract"):
            return [tokenize(text, self.split_unspaced) for text in articles[name].tolist()]
        if name in ("category", "subcategory"):
            return [[f"{name}:{value}"] for value in articles[name].tolist()]
        entities = self._entities(articles, "title_entities")
        if name == "entities":
            return [[entity.id for entity in row] for row in entities]
        titles = zip(articles["title"].tolist(), entities, strict=True)
        return [
            align(title, found, self.title_length, self.split_unspaced) for title, found in titles
        ]

    def _entities(self, articles: pd.DataFrame, column: str) -> list[list[Entity]]:
        rows, least = articles[column].tolist(), self.entity_confidence
        return [[entity for entity in row if entity.confidence > least] for row in rows]
