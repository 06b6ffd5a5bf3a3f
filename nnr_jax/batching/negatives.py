"""Where the negatives of a training click come from."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

import numpy as np
import pandas as pd

from nnr_jax.data.encoded import EncodedLog
from nnr_jax.data.ragged import Ragged
from nnr_jax.errors import InputError

IMPRESSION, CATALOGUE, RECENT = SOURCES = ("impression", "catalogue", "recent")
RECENT_IMPRESSIONS = 1000
# After this many refused proposals, a negative is drawn from the whole catalogue.
MOST_PROPOSALS = 10
# What a source proposes when it has nothing to offer.
NOTHING = -1

# Takes an impression and a clicked article for each negative wanted, and gives an article for each.
Propose = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


class Negatives(Protocol):
    def draw(self, rows: np.ndarray, clicked: Ragged, random: np.random.Generator) -> np.ndarray:
        """Articles, `[clicks, negatives]`, for what was `clicked` in these impressions."""


@dataclasses.dataclass(frozen=True)
class Sampling:
    """The settings of negative sampling.

    Attributes:
        count: The negatives for each click.
        source: One of `SOURCES`, or a user's function.
        recent_impressions: How far `RECENT` looks back.
        older_clicks: Each `user` and article `id` that was cut from a history, and any others.
    """

    count: int
    source: str | Callable[..., np.ndarray] = IMPRESSION
    recent_impressions: int = RECENT_IMPRESSIONS
    older_clicks: pd.DataFrame | None = None

    def of(self, log: EncodedLog) -> Negatives:
        """What draws the negatives of this log."""
        if self.source == IMPRESSION:
            return NonClicks(log.impressions.candidates, log.impressions.labels, self.count)
        if callable(self.source):
            propose = _by_function(log, self.source)
        elif self.source == RECENT:
            propose = _recently_shown(log, self.recent_impressions)
        else:
            propose = _from_the_catalogue(log)
        return Unread(log, self.count, propose, self.older_clicks)


class NonClicks:
    """The articles that an impression showed in vain, as in the paper."""

    def __init__(self, shown: Ragged, labels: Ragged, count: int) -> None:
        self._ignored, self._count = shown.where(~labels.values), count

    def draw(self, rows: np.ndarray, clicked: Ragged, random: np.random.Generator) -> np.ndarray:
        drawn = sample_negatives(self._ignored.take(rows), self._count * clicked.lengths, random)
        return drawn.reshape(-1, self._count)


class Unread:
    """A source's proposals, without any article that the user clicked anywhere in the log."""

    def __init__(
        self, log: EncodedLog, count: int, propose: Propose, older: pd.DataFrame | None
    ) -> None:
        impressions, self._total = log.impressions, len(log.articles)
        self._count, self._propose = count, propose
        # A pair of a user and an article is one number: the user's offset plus the article.
        self._offsets = log.user_ids.astype(np.int64) * self._total
        lists = (impressions.history, impressions.candidates.where(impressions.labels.values))
        pairs = [self._offsets[articles.owners()] + articles.values for articles in lists]
        if older is not None:
            users = pd.DataFrame({"user": impressions.users.to_pandas(), "offset": self._offsets})
            articles = pd.DataFrame({"id": log.articles.ids, "row": np.arange(self._total)})
            known = older.merge(users.drop_duplicates(), on="user").merge(articles, on="id")
            pairs.append((known["offset"] + known["row"]).to_numpy())
        self._read = np.sort(pd.unique(np.concatenate(pairs)))
        if np.bincount(self._read // self._total).max() == self._total:
            raise InputError(
                "a user has clicked every article, so set train.negatives_from=impression"
            )

    def draw(self, rows: np.ndarray, clicked: Ragged, random: np.random.Generator) -> np.ndarray:
        owners, clicks = (
            np.repeat(column, self._count) for column in (rows[clicked.owners()], clicked.values)
        )
        drawn, left, tries = np.empty_like(clicks), np.arange(len(clicks)), 0
        while len(left):
            if (tries := tries + 1) <= MOST_PROPOSALS:
                drawn[left] = self._propose(owners[left], clicks[left], random)
            else:
                drawn[left] = random.integers(self._total, size=len(left))
            left = left[(drawn[left] == NOTHING) | self._has_read(owners[left], drawn[left])]
        return drawn.reshape(-1, self._count)

    def _has_read(self, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
        pairs = self._offsets[rows] + articles
        return self._read.take(np.searchsorted(self._read, pairs), mode="clip") == pairs


def _from_the_catalogue(log: EncodedLog) -> Propose:
    return lambda rows, _, random: random.integers(len(log.articles), size=len(rows))


def _recently_shown(log: EncodedLog, reach: int) -> Propose:
    """A random candidate of one of the `reach` latest impressions that are strictly earlier."""
    times, shown = log.impressions.times, log.impressions.candidates
    in_order = np.argsort(times, kind="stable")
    earlier = np.searchsorted(times[in_order], times)

    def propose(rows: np.ndarray, _: np.ndarray, random: np.random.Generator) -> np.ndarray:
        steps_back = 1 + random.integers(earlier[rows].clip(1, reach))
        others = in_order[earlier[rows] - steps_back]
        articles = shown.values[shown.offsets[others] + random.integers(shown.lengths[others])]
        is_usable = (earlier[rows] > 0) & (log.user_ids[others] != log.user_ids[rows])
        return np.where(is_usable, articles, NOTHING)

    return propose


def _by_function(log: EncodedLog, function: Callable[..., np.ndarray]) -> Propose:
    """Offers a user's function what docs/training.md lists."""
    shown, total = log.impressions.candidates.values, len(log.articles)
    articles = pd.DataFrame(
        {
            "id": log.articles.ids,
            "title": log.articles.titles,
            "category": log.articles.categories,
            "views": np.bincount(shown, minlength=total),
            "clicks": np.bincount(shown[log.impressions.labels.values], minlength=total),
        }
    )

    def propose(rows: np.ndarray, clicked: np.ndarray, random: np.random.Generator) -> np.ndarray:
        about = {"user": log.user_ids[rows], "time": log.impressions.times[rows]}
        return function(clicked=clicked, articles=articles, random=random, **about)

    return propose


def sample_negatives(pool: Ragged, counts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`counts` values from each row, at random. None repeats before its row is used up."""
    shuffled = pool.values[np.argsort(pool.owners() + random.random(len(pool.values)))]
    drawn = Ragged.from_lengths(np.empty(0), counts)
    rows = drawn.owners()
    return shuffled[pool.offsets[rows] + drawn.positions() % pool.lengths[rows]]
