"""Which tokens have a trainable row, and what becomes of the others."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from nnr_jax.data.encoded import FIRST_ID, UNKNOWN
from nnr_jax.data.vectors import Vectors

DEFAULT_SCALE = 0.1


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The tokens of one embedding table.

    Those in `trained` have a trainable row. Others take a frozen `pretrained` one, or zeros.
    """

    trained: list[str]
    pretrained: Vectors = dataclasses.field(default_factory=lambda: Vectors.empty(0))

    @property
    def size(self) -> int:
        """The number of trainable rows, with those of padding and the unknown token."""
        return FIRST_ID + len(self.trained)

    def trained_ids(self) -> dict[str, int]:
        """The id of each token that has a trainable row."""
        return dict(zip(self.trained, itertools.count(FIRST_ID)))

    def encode(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens' ids, and the frozen rows that the ids from `size` on stand for."""
        ids = self.trained_ids()
        late = [t for t in dict.fromkeys(tokens) if t not in ids and t in self._pretrained_rows]
        ids.update(zip(late, itertools.count(self.size)))
        frozen = self.pretrained.values[[self._pretrained_rows[token] for token in late]]
        return np.array([ids.get(token, UNKNOWN) for token in tokens], np.int32), frozen

    def initial_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the trained tokens that have a pretrained vector, and those vectors."""
        rows = np.array([self._pretrained_rows.get(token, -1) for token in self.trained], int)
        return FIRST_ID + np.flatnonzero(rows >= 0), self.pretrained.values[rows[rows >= 0]]

    def scale(self) -> float:
        """The spread at which rows without a pretrained vector start."""
        _, vectors = self.initial_rows()
        return float(vectors.std()) if len(vectors) else DEFAULT_SCALE

    def coverage(self, counts: Mapping[str, int]) -> float:
        """The share of the counted tokens that have a pretrained vector."""
        covered = sum(count for token, count in counts.items() if token in self._pretrained_rows)
        return covered / max(sum(counts.values()), 1)

    def agrees_with(self, vectors: Vectors) -> bool:
        """Whether these vectors come from the same space as the pretrained ones."""
        rows = np.array([self._pretrained_rows.get(token, -1) for token in vectors.tokens], int)
        return vectors.width == self.pretrained.width and np.allclose(
            vectors.values[rows >= 0], self.pretrained.values[rows[rows >= 0]], atol=1e-3
        )

    def with_vectors(self, vectors: Vectors) -> "Vocabulary":
        """Adds the vectors of tokens that have none yet."""
        new = [n for n, token in enumerate(vectors.tokens) if token not in self._pretrained_rows]
        tokens = self.pretrained.tokens + [vectors.tokens[row] for row in new]
        values = np.concatenate([self.pretrained.values, vectors.values[new]])
        return Vocabulary(self.trained, Vectors(tokens, values))

    @functools.cached_property
    def _pretrained_rows(self) -> dict[str, int]:
        return {token: row for row, token in enumerate(self.pretrained.tokens)}
