"""The tables that the data stage hands to the others."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nnr_jax.data.ragged import Ragged

# The first two ids of every vocabulary. Both read as a zero vector, but only padding is masked.
PADDING, UNKNOWN = 0, 1
FIRST_ID = 2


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

    def has_both_classes(self) -> np.ndarray:
        clicks = self.labels.count(self.labels.values)
        return (clicks > 0) & (clicks < self.labels.lengths)


@dataclasses.dataclass(frozen=True)
class Articles:
    """`fields[name]` holds a row of vocabulary ids per article.

    Ids past a vocabulary's trainable rows point into `frozen[vocabulary name]`.
    """

    ids: np.ndarray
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
