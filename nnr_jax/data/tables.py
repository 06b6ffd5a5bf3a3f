"""The table of impressions."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nnr_jax.data.ragged import Ragged


@dataclasses.dataclass(frozen=True, repr=False)
class Impressions:
    """What users were shown and what they clicked. Articles are rows of an article table.

    Attributes:
        ids: The impressions' own ids, as text.
        users: Their users' ids, as text.
        lines: The line or row that each was read from.
        times: When each was shown, to the second.
        history: The user's latest clicks, oldest first.
        full_history_lengths: How many clicks each history had before it was cut.
        candidates: The articles that were shown.
        labels: Whether each of those was clicked.
        context: The log's other columns that hold a number for each impression.
    """

    ids: pa.Array
    users: pa.Array
    lines: np.ndarray
    times: np.ndarray
    history: Ragged
    full_history_lengths: np.ndarray
    candidates: Ragged
    labels: Ragged
    context: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def empty(cls) -> Self:
        text, numbers = pa.array([], pa.string()), np.zeros(0, np.int32)
        lists = Ragged.from_lengths(numbers, numbers)
        return cls(text, text, numbers, np.zeros(0, "datetime64[s]"), lists, numbers, lists, lists)

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray) -> Self:
        columns = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return type(self)(**{name: _take(column, rows) for name, column in columns.items()})

    def renumbered(self, new_rows: np.ndarray) -> Self:
        """The same impressions for another article table, where `i` has the row `new_rows[i]`."""
        return dataclasses.replace(
            self,
            history=self.history.with_values(new_rows[self.history.values]),
            candidates=self.candidates.with_values(new_rows[self.candidates.values]),
        )

    def compacted(self, articles: int) -> tuple[Self, np.ndarray]:
        """The impressions renumbered for only the articles that they mention, and their mask."""
        mentioned = np.zeros(articles, bool)
        mentioned[self.history.values] = mentioned[self.candidates.values] = True
        if mentioned.all():
            return self, mentioned
        return self.renumbered(np.cumsum(mentioned, dtype=np.int32) - 1), mentioned

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: _join([getattr(part, name) for part in parts]) for name in names})

    def seconds(self) -> np.ndarray:
        return unix_seconds(self.times)

    def has_both_classes(self) -> np.ndarray:
        """Which impressions have both a click and a non-click."""
        clicks = self.labels.count(self.labels.values)
        return (clicks > 0) & (clicks < self.labels.lengths)

    def __repr__(self) -> str:
        return f"Impressions({len(self):,})"


def concatenate_columns(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The columns that all parts of a table have, each joined end to end."""
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}


def _take(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, dict):
        return {name: values[rows] for name, values in column.items()}
    return column.take(rows)


def _join(columns: list) -> Any:
    if isinstance(columns[0], dict):
        return concatenate_columns(columns)
    if isinstance(columns[0], Ragged):
        return Ragged.from_arrow(pa.concat_arrays([column.to_arrow() for column in columns]))
    if isinstance(columns[0], pa.Array):
        return pa.concat_arrays(columns)
    return np.concatenate(columns)


def unix_seconds(times: np.ndarray) -> np.ndarray:
    """Times as Unix seconds. JAX's integers have 32 bits, which last until 2038."""
    return times.astype("datetime64[s]").astype(np.int64).astype(np.int32)
