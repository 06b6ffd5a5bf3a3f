"""The tables that the data stage hands to the others."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from nnr_jax.data.ragged import Ragged

# The first two ids of every vocabulary. Both read as a zero vector, but only padding is masked.
PADDING, UNKNOWN = 0, 1
FIRST_ID = 2


class FileNames(NamedTuple):
    """What a dataset calls its files, and what its leaderboard expects in a zip."""

    articles: str
    log: str
    submission: str


MIND = FileNames("news.tsv", "behaviors.tsv", "prediction.txt")
EBNERD = FileNames("articles.parquet", "behaviors.parquet", "predictions.txt")


@dataclasses.dataclass(frozen=True)
class Impressions:
    """What users were shown and what they clicked. Articles are rows of an article table."""

    ids: pa.Array
    users: pa.Array
    lines: np.ndarray
    times: np.ndarray
    history: Ragged
    full_history_lengths: np.ndarray
    candidates: Ragged
    labels: Ragged

    @classmethod
    def empty(cls) -> Self:
        text, numbers = pa.array([], pa.string()), np.zeros(0, np.int32)
        lists = Ragged.from_lengths(numbers, numbers)
        return cls(text, text, numbers, np.zeros(0, "datetime64[s]"), lists, numbers, lists, lists)

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray) -> Self:
        columns = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return type(self)(**{name: column.take(rows) for name, column in columns.items()})

    def renumbered(self, new_rows: np.ndarray) -> Self:
        """For another article table, in which article `i` has the row `new_rows[i]`."""
        return dataclasses.replace(
            self,
            history=self.history.with_values(new_rows[self.history.values]),
            candidates=self.candidates.with_values(new_rows[self.candidates.values]),
        )

    def compacted(self, articles: int) -> tuple[Self, np.ndarray]:
        """For a table of only the articles that are mentioned, and which of the rows those are."""
        mentioned = np.zeros(articles, bool)
        mentioned[self.history.values] = mentioned[self.candidates.values] = True
        if mentioned.all():
            return self, mentioned
        return self.renumbered(np.cumsum(mentioned, dtype=np.int32) - 1), mentioned

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        def join(columns: list) -> Any:
            if isinstance(columns[0], Ragged):
                return Ragged.from_arrow(join([column.to_arrow() for column in columns]))
            return (pa.concat_arrays if isinstance(columns[0], pa.Array) else np.concatenate)(
                columns
            )

        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: join([getattr(part, name) for part in parts]) for name in names})

    def seconds(self) -> np.ndarray:
        return unix_seconds(self.times)

    def has_both_classes(self) -> np.ndarray:
        clicks = self.labels.count(self.labels.values)
        return (clicks > 0) & (clicks < self.labels.lengths)


@dataclasses.dataclass(frozen=True)
class Articles:
    """`fields[name]` holds a row of vocabulary ids per article, or a numeric column.

    Ids past a vocabulary's trainable rows point into `frozen[vocabulary name]`.
    `categories` number the log's own, for metrics.
    """

    ids: np.ndarray
    titles: np.ndarray
    categories: np.ndarray
    fields: dict[str, np.ndarray]
    frozen: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.ids)


@dataclasses.dataclass(frozen=True)
class Log:
    """Impressions, the articles that they mention, and their users' vocabulary ids."""

    articles: Articles
    impressions: Impressions
    user_ids: np.ndarray
    files: FileNames = MIND

    def only(self, rows: np.ndarray) -> "Log":
        """These impressions, and no article that they do not mention."""
        kept, mentioned = self.impressions.take(rows).compacted(len(self.articles))
        whole = self.articles
        fields = {name: table[mentioned] for name, table in whole.fields.items()}
        ids, titles, categories = (
            it[mentioned] for it in (whole.ids, whole.titles, whole.categories)
        )
        return Log(
            Articles(ids, titles, categories, fields, whole.frozen),
            kept,
            self.user_ids[rows],
            self.files,
        )


def unix_seconds(times: np.ndarray) -> np.ndarray:
    """As parts see a time. JAX's integers have 32 bits, which last until 2038."""
    return times.astype("datetime64[s]").astype(np.int64).astype(np.int32)
