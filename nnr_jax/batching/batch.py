"""The index arrays that a model scores, in training and in evaluation alike.

A batch is laid out tightly first, then padded to a shape. An *item* is a vector that a click or a
candidate points to: a distinct article or, where articles are personalised, a mention of one.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from nnr_jax.batching.catalogue import Array
from nnr_jax.data.ragged import Ragged, spans


class Mentions(NamedTuple):
    """Which article of one group is personalised for which user, counting through all groups."""

    articles: Array
    users: Array


class Users(NamedTuple):
    """The users of one history group. Their clicks are items, oldest first, then padding.

    `signals` has a number for each click, under each name that the user encoder asks for.
    """

    ids: Array
    times: Array
    clicks: Array
    mask: Array
    signals: Mapping[str, Array]


class Pairs(NamedTuple):
    """What to score for one history group: a row of its users, an item, and numbers about both."""

    users: Array
    candidates: Array
    features: Mapping[str, Array]


class Batch(NamedTuple):
    """The pairs to score, with their users and articles, in groups of like length.

    `articles` and `mentions` have an entry for each title group, and the others for each history
    group. `articles` holds the catalogue rows to encode, and is empty if all are encoded ahead.
    """

    articles: tuple[Array, ...]
    mentions: tuple[Mentions, ...]
    users: tuple[Users, ...]
    pairs: tuple[Pairs, ...]


def lay_out(
    user_ids: np.ndarray,
    times: np.ndarray,
    history: Ragged,
    candidates: Ragged,
    features: Mapping[str, np.ndarray],
    history_groups: Iterable[tuple[int, int, int]],
    article_starts: np.ndarray | None,
    click_signals: Mapping[str, np.ndarray] = {},
) -> Batch:
    """A tight batch that scores `candidates` in their order.

    `features` have a row for each candidate, and `click_signals` a number for each click. A history
    group is a first row, an end and a length. Articles are personalised if `article_starts` says
    where their groups begin.
    """
    mentions: tuple[Mentions, ...] = ()
    if article_starts is not None:
        articles = np.concatenate([history.values, candidates.values])
        owners = np.concatenate([history.owners(), candidates.owners()])
        mentions, items = _mentions(articles, owners, article_starts)
        clicked, shown = np.split(items, [len(history.values)])
        history, candidates = history.with_values(clicked), candidates.with_values(shown)
    users, pairs = [], []
    for start, stop, length in history_groups:
        clicks, offered = history.between(start, stop), candidates.between(start, stop)
        readers = (user_ids[start:stop], times[start:stop])
        signals = {
            name: history.with_values(values).between(start, stop).padded(length)
            for name, values in click_signals.items()
        }
        users.append(Users(*readers, clicks.padded(length), clicks.mask(length), signals))
        own = slice(candidates.offsets[start], candidates.offsets[stop])
        numbers = {name: values[own] for name, values in features.items()}
        pairs.append(Pairs(offered.owners(), offered.values, numbers))
    return Batch((), mentions, tuple(users), tuple(pairs))


def distinct(total: int, *lists: Ragged) -> tuple[np.ndarray, list[Ragged]]:
    """Which of `total` articles are listed, and the lists as places among those."""
    seen = np.zeros(total, bool)
    for articles in lists:
        seen[articles.values] = True
    listed = np.flatnonzero(seen).astype(np.int32)
    place = np.empty(total, np.int32)
    place[listed] = np.arange(len(listed))
    return listed, [articles.with_values(place[articles.values]) for articles in lists]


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
    def lengthen(array: np.ndarray) -> np.ndarray:
        longer = np.zeros((rows, *array.shape[1:]), array.dtype)
        longer[: len(array)] = array
        return longer

    return jax.tree.map(lengthen, entry)
