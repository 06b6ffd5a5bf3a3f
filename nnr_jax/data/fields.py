"""The article fields that a model can ask for, as tokens."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import PADDING
from nnr_jax.data.text import Entity, align, parse_entities, tokenize
from nnr_jax.data.vocabulary import Vocabulary

# The title as a language model reads it: the name of both the field and its vocabulary.
PIECES = "title_pieces"
# A column that every log has, over the categories of training. Another category gets zeros.
ONE_HOT = "category_one_hot"
VOCABULARY_OF = {
    PIECES: PIECES,
    "title": "words",
    "abstract": "words",
    "category": "categories",
    "subcategory": "categories",
    "entities": "entities",
    "word_entities": "entities",
    "word_contexts": "contexts",
}
# A numeric column has a vocabulary under this prefix: no tokens, but the column's width.
COLUMN = "column-"
# These hold one token for each word of the title.
ALONG_TITLE = ("title", "word_entities", "word_contexts", PIECES)


class TitleReader(Protocol):
    """A language model, as far as the data needs to know it."""

    def vocabulary(self, titles: Sequence[str]) -> Vocabulary: ...

    def read(
        self, logs: Sequence[Sequence[str]], vocabulary: Vocabulary, note: Callable[[str], None]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each log's titles: a padded row of ids each, and the frozen rows that they use."""


def title_lengths(fields: Mapping[str, Any]) -> tuple[np.ndarray, int]:
    """Each article's number of title tokens, and the most that there may be."""
    titles = fields.get(PIECES, fields.get("title"))
    if titles is None:
        return np.zeros(len(next(iter(fields.values()))), int), 0
    return (np.asarray(titles) != PADDING).sum(axis=1), titles.shape[1]


@dataclasses.dataclass(frozen=True)
class Fields:
    """Which fields to extract, and where to cut them. A `title_reader` adds PIECES to `names`."""

    names: tuple[str, ...]
    title_length: int = 30
    abstract_length: int = 50
    entities_length: int = 10
    entity_confidence: float = 0.5
    entity_count: float = 2.0
    columns: tuple[str, ...] = ()
    title_reader: TitleReader | None = None

    def width(self, name: str) -> int:
        if name in ALONG_TITLE:
            return self.title_length
        return {"abstract": self.abstract_length, "entities": self.entities_length}.get(name, 1)

    def extract(self, news: pd.DataFrame) -> dict[str, Ragged]:
        fields = {}
        for name in self.names:
            rows = [row[: self.width(name)] for row in self._tokens(news, name)]
            tokens = np.array(list(itertools.chain.from_iterable(rows)), object)
            fields[name] = Ragged.from_lengths(tokens, np.array([len(row) for row in rows], int))
        return fields

    def frequent_entities(self, news: pd.DataFrame) -> set[str]:
        """The entities whose confidence-weighted count earns them a trainable row."""
        counts: dict[str, float] = collections.defaultdict(float)
        for column in ("title_entities", "abstract_entities"):
            for entity in itertools.chain.from_iterable(self._entities(news, column)):
                counts[entity.id] += entity.confidence * len(entity.offsets)
        return {entity for entity, count in counts.items() if count > self.entity_count}

    def _tokens(self, news: pd.DataFrame, name: str) -> list[list[str]]:
        if name in ("title", "abstract"):
            return list(map(tokenize, news[name].tolist()))
        if name in ("category", "subcategory"):
            return [[f"{name}:{value}"] for value in news[name].tolist()]
        entities = self._entities(news, "title_entities")
        if name == "entities":
            return [[entity.id for entity in row] for row in entities]
        titles = zip(news["title"].tolist(), entities, strict=True)
        return [align(title, found, self.title_length) for title, found in titles]

    def _entities(self, news: pd.DataFrame, column: str) -> list[list[Entity]]:
        rows = map(parse_entities, news[column].tolist())
        return [[it for it in row if it.confidence > self.entity_confidence] for row in rows]
