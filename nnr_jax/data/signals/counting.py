"""Counts what came before a time, by sorting and cumulative sums.

Each showing of an article gets a *stamp*: one integer that orders it by its group (its article,
say) and then by its time. What a group had in some period is then a stretch of the sorted stamps.
All sums are of integers, so that no later showing can change an earlier one's count by rounding.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nnr_jax.data.ragged import Ragged, spans
from nnr_jax.data.signals.events import PUBLISHED, Events
from nnr_jax.errors import InputError

# The names of the keys by which showings are grouped.
Keys = tuple[str, ...]
# A showing among n candidates is a chance of 1/n. It is counted in parts of this many.
WHOLE_CHANCE = 1 << 24


class Timeline:
    """The events to count, with their keys and times numbered."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self.moments, self._moment, counts = np.unique(
            events.times, return_inverse=True, return_counts=True
        )
        self.impressions_before = _totals(counts)
        columns = events.visits | events.articles
        self._known = {name: pd.Index(pd.unique(values)) for name, values in columns.items()}
        self.codes = self.codes_of(events)
        self._tallies: dict[Keys, Tally] = {}

    def codes_of(self, events: Events) -> dict[str, np.ndarray]:
        """A number for each key of each impression or article: 0 if this timeline lacks it."""
        columns = events.visits | events.articles
        return {name: 1 + self._known[name].get_indexer(keys) for name, keys in columns.items()}

    def first_stamps(
        self, by: Keys, codes: dict[str, np.ndarray], rows: np.ndarray, articles: np.ndarray
    ) -> np.ndarray:
        """Where the group of each pair of an impression and an article begins among the stamps."""
        sizes, span = [len(self._known[name]) + 1 for name in by], len(self.moments) + 1
        if span * math.prod(sizes) >= 2**63:
            raise InputError(f"there are too many combinations to count by {' and '.join(by)}")
        groups = np.zeros(len(rows), np.int64)
        for name, size in zip(by, sizes, strict=True):
            groups *= size
            groups += codes[name][rows if name in self.events.visits else articles]
        return groups * span

    def tally(self, by: Keys, places: np.ndarray) -> "Tally":
        """The tally of the showings at these places of `events.shown`."""
        shown = self.events.shown
        rows = self._owners[places]
        stamps = self.first_stamps(by, self.codes, rows, shown.values[places]) + self._moment[rows]
        order = np.argsort(stamps)
        return Tally(stamps[order], self.events.clicked[places[order]], self._chances[rows[order]])

    def tally_for(self, by: Keys, users: np.ndarray) -> "Tally":
        """A tally with all that pairs of these users need. One that serves any user is kept."""
        shown = self.events.shown
        if "user" in by:
            rows = self._rows_of_users.take(np.unique(users)).values
            return self.tally(by, spans(shown.offsets[rows], shown.lengths[rows]))
        if by not in self._tallies:
            self._tallies[by] = self.tally(by, np.arange(len(shown.values)))
        return self._tallies[by]

    @functools.cached_property
    def _rows_of_users(self) -> Ragged:
        users = self.codes["user"]
        return Ragged.from_lengths(np.argsort(users), np.bincount(users))

    @functools.cached_property
    def _owners(self) -> np.ndarray:
        return self.events.shown.owners()

    @functools.cached_property
    def _chances(self) -> np.ndarray:
        return (WHOLE_CHANCE // self.events.shown.lengths.clip(min=1)).astype(np.int32)


class Tally:
    """Showings in the order of their stamps, with running totals of their clicks and chances."""

    def __init__(self, stamps: np.ndarray, clicked: np.ndarray, chances: np.ndarray) -> None:
        self.stamps = stamps
        self.clicks, self.chances = _totals(clicked), _totals(chances)


class Counter:
    """Counts a timeline's events for the impressions that are `asked` about.

    Attributes:
        history: The clicks of those impressions' users, as rows of their articles.
        delay: The seconds that pass before a click is known.
    """

    def __init__(self, timeline: Timeline, asked: Events, history: Ragged, delay: int) -> None:
        self.timeline, self.asked, self.history, self.delay = timeline, asked, history, delay
        self.codes = timeline.codes_of(asked)
        self._moments: dict[int, np.ndarray] = {}

    def moments_before(self, seconds: int) -> np.ndarray:
        """For each impression, how many of the timeline's moments are over this much earlier."""
        if seconds not in self._moments:
            earlier = np.searchsorted(self.timeline.moments, self.asked.times - seconds)
            self._moments[seconds] = earlier.astype(np.int32)
        return self._moments[seconds]

    def first_stamps(self, by: Keys, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
        return self.timeline.first_stamps(by, self.codes, rows, articles)

    @functools.cached_property
    def categories(self) -> np.ndarray:
        """A small number for each asked article's category, whether it was ever shown or not."""
        return pd.factorize(self.asked.articles["category"])[0]


class Past:
    """What happened before each of some pairs of an impression and an article, in the pair's group.

    It has no way to tell of the impression's own time, or of a later one. `within` is the length
    of a period in seconds, and None for all time.
    """

    def __init__(
        self, counter: Counter, tally: Tally, by: Keys, rows: np.ndarray, articles: np.ndarray
    ) -> None:
        self._counter, self._tally, self._rows, self._articles = counter, tally, rows, articles
        self._firsts = counter.first_stamps(by, rows, articles)
        self._ends: dict[int | None, np.ndarray] = {}

    def views(self, within: int | None = None, *, settled: bool = False) -> np.ndarray:
        """The showings. If `settled`, the period ends as that of `clicks` does."""
        start, end = self._period(within, settled)
        return (end - start).astype(np.float32)

    def chances(self, within: int | None = None, *, settled: bool = False) -> np.ndarray:
        """The clicks to expect, if each impression got one at random."""
        return self._sum(self._tally.chances, within, settled) / WHOLE_CHANCE

    def clicks(self, within: int | None = None) -> np.ndarray:
        """The clicks, in a period that ends with the latest impressions whose clicks are known."""
        return self._sum(self._tally.clicks, within, settled=True)

    def impressions(self, within: int) -> np.ndarray:
        """The whole log's impressions."""
        counter = self._counter
        start, end = (counter.moments_before(seconds)[self._rows] for seconds in (within, 0))
        totals = counter.timeline.impressions_before
        return (totals[end] - totals[start]).astype(np.float32)

    def since_first_view(self) -> np.ndarray:
        """The seconds since the first showing, or NaN if there was none."""
        return self._since(self._end(None))

    def since_last_view(self) -> np.ndarray:
        """The seconds since the latest showing, or NaN if there was none."""
        return self._since(self._end(0) - 1)

    def since_published(self) -> np.ndarray:
        """The seconds since the article's `published_time`, or NaN unless that is earlier."""
        asked = self._counter.asked
        seconds = asked.times[self._rows] - asked.articles[PUBLISHED][self._articles]
        return np.where(seconds > 0, seconds, np.nan).astype(np.float32)

    def _sum(self, totals: np.ndarray, within: int | None, settled: bool) -> np.ndarray:
        start, end = self._period(within, settled)
        return (totals[end] - totals[start]).astype(np.float32)

    def _period(self, within: int | None, settled: bool) -> Sequence[np.ndarray]:
        # An impression that is exactly `delay` old is settled. One of the same second never is.
        latest = max(self._counter.delay - 1, 0) if settled else 0
        return self._end(None if within is None else latest + within), self._end(latest)

    def _end(self, seconds: int | None) -> np.ndarray:
        """Where the group's showings that are over this old end, or with None where all begin."""
        if seconds not in self._ends:
            moments = 0 if seconds is None else self._counter.moments_before(seconds)[self._rows]
            self._ends[seconds] = np.searchsorted(self._tally.stamps, self._firsts + moments)
        return self._ends[seconds]

    def _since(self, places: np.ndarray) -> np.ndarray:
        seconds, seen = np.full(len(places), np.nan, np.float32), self._end(0) > self._end(None)
        moments = self._tally.stamps[places[seen]] - self._firsts[seen]
        counter = self._counter
        seconds[seen] = counter.asked.times[self._rows[seen]] - counter.timeline.moments[moments]
        return seconds


def _totals(values: np.ndarray) -> np.ndarray:
    """The sum of the values before each place, and then of all."""
    totals = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=totals[1:])
    return totals
