"""A log's signals, computed once and then looked up for each batch."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from nnr_jax.data.cache import cached_array
from nnr_jax.data.log import Log
from nnr_jax.data.ragged import Ragged, spans
from nnr_jax.data.signals.counting import Counter, Timeline
from nnr_jax.data.signals.events import Events
from nnr_jax.data.signals.spec import SIGNALS, SignalSpec
from nnr_jax.data.signals.table import DTYPE, list_means, signals_of_lists, signals_of_pairs


class SignalTable:
    """Some signals of a list of articles for each impression of a log.

    Attributes:
        values: A row for each listed article, and a column for each name.
    """

    def __init__(
        self, counted: Events, log: Log, spec: SignalSpec, names: Sequence[str], lists: Ragged
    ) -> None:
        self._counted, self._spec, self._names, self._lists = counted, spec, tuple(names), lists
        self._asked, self._history = Events.of(log, spec.needed_context), log.impressions.history
        content = [*counted.arrays().values(), *self._asked.arrays().values()]
        content += [array for own in (self._history, lists) for array in (own.values, own.offsets)]
        self.values = cached_array(
            "signals",
            (_digest(content), spec, self._names),
            lambda: signals_of_lists(self._new_counter(), spec, self._names, lists),
            len(names),
            DTYPE,
        )

    def of(self, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
        """The signals of pairs of an impression and an article, which need not be in its list."""
        places = self._places(rows, articles)
        values, unlisted = self.values[places], places < 0
        if unlisted.any():
            pairs = (rows[unlisted], articles[unlisted])
            values[unlisted] = signals_of_pairs(self._counter, self._spec, self._names, *pairs)
        return values

    def _places(self, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
        """Where each pair is among the lists' values, or -1."""
        lists, span, own = self._lists, len(self._asked.articles["article"]), np.unique(rows)
        places = spans(lists.offsets[own], lists.lengths[own])
        listed = np.repeat(own.astype(np.int64), lists.lengths[own]) * span + lists.values[places]
        order, wanted = np.argsort(listed), rows.astype(np.int64) * span + articles
        found = order.take(np.searchsorted(listed[order], wanted), mode="clip")
        return np.where(listed[found] == wanted, places[found], -1)

    @functools.cached_property
    def _counter(self) -> Counter:
        """It is large, and so is kept only where negatives come from outside the lists."""
        return self._new_counter()

    def _new_counter(self) -> Counter:
        return Counter(Timeline(self._counted), self._asked, self._history, self._spec.delay)


@dataclasses.dataclass(frozen=True, repr=False)
class LogSignals:
    """The signals of a log, or of some of its impressions and articles.

    Attributes:
        candidates: Those of each impression's candidates.
        means: Each impression's mean of those.
        context: Each impression's context columns.
        clicks: For each signal that the user encoder reads, those of each impression's history.
        rows: The impressions that are in use, by their rows in all of the above.
        articles: The same for the articles.
    """

    candidates: SignalTable
    means: np.ndarray
    context: dict[str, np.ndarray]
    clicks: dict[str, SignalTable]
    rows: np.ndarray
    articles: np.ndarray

    @classmethod
    def of(
        cls, log: Log, counted: Events, spec: SignalSpec, of_clicks: Sequence[str]
    ) -> "LogSignals":
        """The signals of a log's impressions, counted from these events."""
        impressions = log.impressions
        table = SignalTable(counted, log, spec, spec.names, impressions.candidates)
        clicks = {
            name: SignalTable(counted, log, spec, [name], impressions.history) for name in of_clicks
        }
        return cls(
            candidates=table,
            means=list_means(table.values, impressions.candidates),
            context={name: impressions.context[name].astype(np.float32) for name in spec.context},
            clicks=clicks,
            rows=np.arange(len(impressions)),
            articles=np.arange(len(log.articles)),
        )

    def only(self, rows: np.ndarray, articles: np.ndarray | slice = slice(None)) -> "LogSignals":
        return dataclasses.replace(self, rows=self.rows[rows], articles=self.articles[articles])

    def of_pairs(self, rows: np.ndarray, articles: np.ndarray) -> dict[str, np.ndarray]:
        """What a batch holds for pairs of an impression and a candidate."""
        rows = self.rows[rows]
        values = self.candidates.of(rows, self.articles[articles])
        context = {name: column[rows] for name, column in self.context.items()}
        return {SIGNALS: with_relative(values, self.means[rows]), **context}

    def of_clicks(self, rows: np.ndarray, history: Ragged) -> dict[str, np.ndarray]:
        """What a batch holds for each click in the histories of these impressions."""
        return {
            name: table.of(self.rows[rows][history.owners()], self.articles[history.values])[:, 0]
            for name, table in self.clicks.items()
        }


def with_relative(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The input `SIGNALS`: each pair's signals, and then the same less its list's means."""
    return np.concatenate([values, values - means], axis=1, dtype=DTYPE)


def _digest(arrays: Iterable[np.ndarray]) -> str:
    """A hash of the arrays' content."""
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(f"{array.dtype}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()
