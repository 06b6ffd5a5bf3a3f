"""The index arrays that a model scores, in training and in evaluation alike.

A batch is laid out tightly first, then padded to a shape. An *item* is a vector that a click or a
candidate points to: a distinct article or, where articles are personalised, a mention of one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nnr_jax.batching.catalogue import Array, LengthGroups
from nnr_jax.data.ragged import Ragged, spans


class Mentions(NamedTuple):
    """Which article of one group is personalised for which user, counting through all groups."""

    articles: Array
    users: Array


class Users(NamedTuple):
    """The users of one history group. Their clicks are items, oldest first, then padding."""

    ids: Array
    clicks: Array
    mask: Array


class Pairs(NamedTuple):
    """What to score for one history group: a row of its users, and an item."""

    users: Array
    candidates: Array


class Batch(NamedTuple):
    """`articles` and `mentions` have an entry per article group, the others per history group.

    `articles` holds the catalogue rows to encode. It is empty where all of them are encoded ahead.
    """

    articles: tuple[Array, ...]
    mentions: tuple[Mentions, ...]
    users: tuple[Users, ...]
    pairs: tuple[Pairs, ...]


def lay_out(
    user_ids: np.ndarray,
    history: Ragged,
    candidates: Ragged,
    history_groups: LengthGroups,
    starts: np.ndarray,
    *,
    personalised: bool,
    encoded_ahead: bool,
) -> Batch:
    """A tight batch that scores `candidates` in their order.

    Rows must be sorted by history group. Articles are given by their place in the catalogue, whose
    groups begin at `starts`.
    """
    items = np.concatenate([history.values, candidates.values])
    articles: tuple[np.ndarray, ...] = ()
    if not encoded_ahead:
        articles, items, starts = _distinct(items, starts)
    mentions: tuple[Mentions, ...] = ()
    if personalised:
        owners = np.concatenate([history.owners(), candidates.owners()])
        mentions, items = _mentions(items, owners, starts)
    clicked, shown = np.split(items, [len(history.values)])
    users, pairs = [], []
    for rows, length in zip(history_groups.members(), history_groups.lengths, strict=True):
        clicks = history.with_values(clicked).take(rows)
        offered = candidates.with_values(shown).take(rows)
        users.append(Users(user_ids[rows], clicks.padded(length), clicks.mask(length)))
        pairs.append(Pairs(offered.owners(), offered.values))
    return Batch(articles, mentions, tuple(users), tuple(pairs))


def _distinct(places: np.ndarray, starts: np.ndarray) -> tuple[tuple, np.ndarray, np.ndarray]:
    """Each group's distinct rows, each mention's place among them, and where the groups begin."""
    seen = np.zeros(starts[-1], bool)
    seen[places] = True
    distinct = np.flatnonzero(seen).astype(np.int32)
    new_place = np.empty(starts[-1], np.int32)
    new_place[distinct] = np.arange(len(distinct))
    new_starts = np.searchsorted(distinct, starts).astype(np.int32)
    groups = np.split(distinct, new_starts[1:-1])
    rows = tuple(group - start for group, start in zip(groups, starts[:-1], strict=True))
    return rows, new_place[places], new_starts


def _mentions(
    places: np.ndarray, users: np.ndarray, starts: np.ndarray
) -> tuple[tuple[Mentions, ...], np.ndarray]:
    group_of = np.searchsorted(starts, places, side="right") - 1
    mentions, items, count = [], np.empty_like(places), 0
    for group, start in enumerate(starts[:-1]):
        chosen = np.flatnonzero(group_of == group)
        mentions.append(Mentions(places[chosen] - start, users[chosen]))
        items[chosen] = count + np.arange(len(chosen))
        count += len(chosen)
    return tuple(mentions), items


def shape_of(batch: Batch) -> np.ndarray:
    """The number of rows of every entry of the batch."""
    return np.array([_rows(entry) for part in batch for entry in part])


def pad(batch: Batch, shape: np.ndarray) -> tuple[Batch, np.ndarray]:
    """Appends rows to reach `shape`. Also returns where the real pairs now lie among the scores."""
    sizes = iter(shape.tolist())
    padded = Batch(*(tuple(_append(entry, next(sizes)) for entry in part) for part in batch))
    if batch.mentions:
        users, items = _slots(batch.users, padded.users), _slots(batch.mentions, padded.mentions)
        mentions = tuple(entry._replace(users=users[entry.users]) for entry in padded.mentions)
        padded = _move_items(padded._replace(mentions=mentions), items)
    elif batch.articles:
        padded = _move_items(padded, _slots(batch.articles, padded.articles))
    return padded, _slots(batch.pairs, padded.pairs)


def _move_items(batch: Batch, slots: np.ndarray) -> Batch:
    return batch._replace(
        users=tuple(entry._replace(clicks=slots[entry.clicks]) for entry in batch.users),
        pairs=tuple(entry._replace(candidates=slots[entry.candidates]) for entry in batch.pairs),
    )


def _slots(tight: Sequence, padded: Sequence) -> np.ndarray:
    """Where the rows of the concatenated tight entries lie in the concatenated padded ones."""
    starts = np.cumsum([0, *map(_rows, padded[:-1])])
    return spans(starts, np.array([_rows(entry) for entry in tight])).astype(np.int32)


def _rows(entry: Any) -> int:
    return len(entry[0] if isinstance(entry, tuple) else entry)


def _append(entry: Any, rows: int) -> Any:
    def append(array: np.ndarray) -> np.ndarray:
        longer = np.zeros((rows, *array.shape[1:]), array.dtype)
        longer[: len(array)] = array
        return longer

    return jax.tree.map(append, entry)
