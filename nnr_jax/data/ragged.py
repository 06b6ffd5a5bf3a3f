"""Rows of different lengths in one flat array."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Self

import numpy as np
import pyarrow as pa


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_arrow(cls, lists: pa.LargeListArray) -> Self:
        return cls(lists.values.to_numpy(zero_copy_only=False), lists.offsets.to_numpy())

    def to_arrow(self) -> pa.LargeListArray:
        return pa.LargeListArray.from_arrays(self.offsets, self.values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def positions(self) -> np.ndarray:
        """The place of each value within its row."""
        return spans(np.zeros(len(self), np.int64), self.lengths)

    def with_values(self, values: np.ndarray) -> Self:
        return type(self)(values, self.offsets)

    def take(self, rows: np.ndarray) -> Self:
        return self._cut(self.offsets[rows], self.lengths[rows])

    def between(self, start: int, stop: int) -> Self:
        """These rows, without a copy of their values."""
        offsets = self.offsets[start : stop + 1]
        return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def last(self, count: int) -> Self:
        """The last `count` values of each row."""
        lengths = np.minimum(self.lengths, count)
        return self._cut(self.offsets[1:] - lengths, lengths)

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """How many of each row's values the flat mask `chosen` marks."""
        return np.diff(np.searchsorted(np.flatnonzero(chosen), self.offsets))

    def where(self, chosen: np.ndarray) -> Self:
        return self.from_lengths(self.values[chosen], self.count(chosen))

    def mask(self, width: int) -> np.ndarray:
        return np.arange(width) < self.lengths[:, None]

    def padded(self, width: int) -> np.ndarray:
        """The rows, none longer than `width`, followed by zeros."""
        padded = np.zeros((len(self), width), self.values.dtype)
        padded[self.mask(width)] = self.values
        return padded

    def by_width(self) -> Iterator[tuple[np.ndarray, int]]:
        """The rows that fit each power of two, so that one long row does not widen the others."""
        widths = 2 ** np.ceil(np.log2(self.lengths.clip(min=1))).astype(int)
        return ((np.flatnonzero(widths == width), width) for width in np.unique(widths).tolist())

    def _cut(self, starts: np.ndarray, lengths: np.ndarray) -> Self:
        return self.from_lengths(self.values[spans(starts, lengths)], lengths)


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, concatenated."""
    indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    indices += np.arange(len(indices))
    return indices
