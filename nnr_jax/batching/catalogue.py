"""The article table, cut into groups of like length."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from nnr_jax.data.fields import ALONG_TITLE
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import PADDING, Articles

Array = np.ndarray | jax.Array


class Catalogue(NamedTuple):
    """What lives on the device: each group's fields, and the frozen embedding rows."""

    groups: tuple[dict[str, Array], ...]
    frozen: dict[str, Array]


@dataclasses.dataclass(frozen=True)
class LengthGroups:
    """The length to which each group is padded, and the group of each row."""

    lengths: tuple[int, ...]
    of_row: np.ndarray

    @classmethod
    def fit(cls, row_lengths: np.ndarray, edges: Sequence[int], limit: int) -> "LengthGroups":
        """Each row joins the first edge that it fits under. Edges that get no row are dropped."""
        steps = np.array([*sorted(edge for edge in edges if edge < limit), limit])
        lengths, of_row = np.unique(steps[np.searchsorted(steps, row_lengths)], return_inverse=True)
        return cls(tuple(lengths.tolist()), of_row.astype(np.uint8))

    def members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.of_row == group) for group in range(len(self.lengths))]


@dataclasses.dataclass(frozen=True)
class Grouping:
    """Where the length groups end, and what the model needs of a batch."""

    title_edges: tuple[int, ...]
    history_edges: tuple[int, ...]
    history_length: int
    personalised: bool = False
    candidate_aware: bool = False

    def of_histories(self, history: Ragged) -> LengthGroups:
        return LengthGroups.fit(history.lengths, self.history_edges, self.history_length)


@dataclasses.dataclass(frozen=True)
class GroupedArticles:
    """The catalogue, and each article's `place` in it, counting through the groups in turn."""

    catalogue: Catalogue
    place: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, articles: Articles, title_edges: Sequence[int]) -> "GroupedArticles":
        titles = articles.fields.get("title", np.zeros((len(articles), 0)))
        groups = LengthGroups.fit((titles != PADDING).sum(axis=1), title_edges, titles.shape[1])
        members = groups.members()
        tables = tuple(
            {
                name: ids[rows, :length] if name in ALONG_TITLE else ids[rows]
                for name, ids in articles.fields.items()
            }
            for rows, length in zip(members, groups.lengths, strict=True)
        )
        return cls(
            catalogue=jax.device_put(Catalogue(tables, dict(articles.frozen))),
            place=np.argsort(np.concatenate(members)).astype(np.int32),
            starts=np.cumsum([0, *map(len, members)], dtype=np.int32),
        )

    def locate(self, articles: Ragged) -> Ragged:
        return articles.with_values(self.place[articles.values])
