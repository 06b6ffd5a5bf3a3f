"""The article table, cut into groups of like length."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from nnr_jax.data.encoded import EncodedArticles
from nnr_jax.data.fields import ALONG_TITLE, title_lengths
from nnr_jax.data.ragged import Ragged

Array = np.ndarray | jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Catalogue:
    """The articles as the device holds them: their fields, and the frozen embedding rows.

    Articles are sorted by title group, and `lengths` are those groups' padded lengths.
    """

    fields: Mapping[str, Array]
    frozen: Mapping[str, Array]
    lengths: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def take(self, rows: Array, length: int | None = None) -> dict[str, Array]:
        """These articles' fields, with titles cut to this length."""
        return {
            name: (table[:, :length] if name in ALONG_TITLE else table)[rows]
            for name, table in self.fields.items()
        }


@dataclasses.dataclass(frozen=True)
class LengthGroups:
    """Rows sorted into groups: the length to which each is padded, and the group of each row."""

    lengths: tuple[int, ...]
    of_row: np.ndarray

    @classmethod
    def fit(cls, row_lengths: np.ndarray, edges: Sequence[int], limit: int) -> "LengthGroups":
        """Puts each row with the first edge that it fits under. Unused edges are dropped."""
        steps = np.array([*sorted(edge for edge in edges if edge < limit), limit])
        lengths, of_row = np.unique(steps[np.searchsorted(steps, row_lengths)], return_inverse=True)
        return cls(tuple(lengths.tolist()), of_row.astype(np.uint8))

    def members(self) -> list[np.ndarray]:
        """The rows of each group."""
        return [np.flatnonzero(self.of_row == group) for group in range(len(self.lengths))]


@dataclasses.dataclass(frozen=True)
class Grouping:
    """How to lay out batches: where the length groups end, and what the model needs of them."""

    title_edges: tuple[int, ...]
    history_edges: tuple[int, ...]
    history_length: int
    personalised: bool = False
    candidate_aware: bool = False
    timed: bool = False

    def of_histories(self, history: Ragged) -> LengthGroups:
        return LengthGroups.fit(history.lengths, self.history_edges, self.history_length)


@dataclasses.dataclass(frozen=True)
class GroupedArticles:
    """The catalogue, and each article's `place` in it, counting through the groups in turn."""

    catalogue: Catalogue
    place: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, articles: EncodedArticles, title_edges: Sequence[int]) -> "GroupedArticles":
        lengths, limit = title_lengths(articles.fields)
        groups = LengthGroups.fit(lengths, title_edges, limit)
        order = np.argsort(groups.of_row, kind="stable")
        fields = {name: table[order] for name, table in articles.fields.items()}
        return cls(
            catalogue=jax.device_put(Catalogue(fields, dict(articles.frozen), groups.lengths)),
            place=np.argsort(order).astype(np.int32),
            starts=np.cumsum([0, *np.bincount(groups.of_row)], dtype=np.int32),
        )

    def locate(self, articles: Ragged) -> Ragged:
        """Lists of a log's articles, as places in the catalogue."""
        return articles.with_values(self.place[articles.values])
