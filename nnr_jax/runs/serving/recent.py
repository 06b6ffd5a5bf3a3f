"""The impressions that a ranker knows of, and the signals that it counts from them."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nnr_jax.data.log import Log
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.signals.counting import Counter, Timeline
from nnr_jax.data.signals.definitions import DAY
from nnr_jax.data.signals.events import Events, article_keys, hashed
from nnr_jax.data.signals.lookup import with_relative
from nnr_jax.data.signals.replay import dated_like
from nnr_jax.data.signals.spec import SIGNALS
from nnr_jax.data.signals.table import list_means, signals_of_pairs
from nnr_jax.errors import InputError
from nnr_jax.runs.trained import TrainedModel


class ListSignals(NamedTuple):
    """What a batch holds for each candidate of one list, and for each click of its user."""

    candidates: dict[str, np.ndarray]
    clicks: dict[str, np.ndarray]

    def take(self, places: np.ndarray) -> "ListSignals":
        return self._replace(
            candidates={name: own[places] for name, own in self.candidates.items()}
        )


class RecentLog:
    """A run's own impressions and those observed since, over a ranker's catalogue."""

    def __init__(self, run: TrainedModel, catalogue: Log) -> None:
        self._run, self._parts, self._events = run, run.experiment.parts, run.events
        self._articles = article_keys(dated_like(catalogue, run.events))
        self._ids = pd.Index(catalogue.articles["id"])
        self._current: tuple[int, np.ndarray] | None = None

    @property
    def now(self) -> int:
        """The second after the latest impression."""
        return int(self._timeline.moments[-1]) + 1

    def observe(self, log: Log) -> None:
        self._set_events(self._events.updated(self._run.events_of(log)))

    def set_catalogue(self, catalogue: Log) -> None:
        """An article keeps its counts when its title is edited."""
        articles = article_keys(dated_like(catalogue, self._run.events))
        rows = self._ids.get_indexer(catalogue.articles["id"])
        old, new = self._articles["article"][rows[rows >= 0]], articles["article"][rows >= 0]
        if (edited := old != new).any():
            keys = self._events.articles["article"]
            places = pd.Index(old[edited]).get_indexer(keys)
            renamed = {"article": np.where(places >= 0, new[edited][places], keys)}
            self._set_events(
                dataclasses.replace(self._events, articles=self._events.articles | renamed)
            )
        self._articles, self._ids = articles, pd.Index(catalogue.articles["id"])
        self._current = None

    def current(self, time: int) -> np.ndarray:
        """The rows of the articles that were shown in the day before a time."""
        if self._current and self._current[0] == time:
            return self._current[1]
        events = self._events
        shown = events.shown.take(
            np.flatnonzero((events.times >= time - DAY) & (events.times < time))
        )
        keys = events.articles["article"][pd.unique(shown.values)]
        if not len(rows := np.flatnonzero(pd.Index(self._articles["article"]).isin(keys))):
            raise InputError(
                "no article of the catalogue was shown in the day before "
                f"{np.datetime64(time, 's')}; give `observe` a recent log, or name the `candidates`"
            )
        self._current = (time, rows)
        return rows

    def visit(self, user: str, context: Mapping[str, Any] | None) -> dict[str, np.ndarray]:
        """What `Events.visits` holds for one request. A value of None is a gap."""
        given, visit = dict(context or {}), {"user": hashed([user])}
        for name in self._parts.signals.needed_context:
            if not isinstance(given.get(name, ""), numbers.Real | np.bool_ | None):
                raise InputError(f"this model reads {name!r}; give context={{{name!r}: NUMBER}}")
            visit[name] = np.array([given[name]], float)
        return visit

    def signals(
        self,
        visit: dict[str, np.ndarray],
        time: int,
        clicks: np.ndarray,
        titles: Log | None,
        rows: np.ndarray,
    ) -> ListSignals:
        """The signals of a list of these rows, for a reader of `clicks` and then `titles`."""
        spec, count = self._parts.signals, len(rows)
        articles = {name: keys[np.append(rows, clicks)] for name, keys in self._articles.items()}
        for name, keys in article_keys(titles).items() if titles else ():
            articles[name] = np.append(articles[name], keys)
        length = self._run.experiment.grouping.history_length
        read = np.arange(count, len(articles["article"]))[-length:]
        shown, history = (Ragged(own, np.array([0, len(own)])) for own in (np.arange(count), read))
        asked = Events(np.array([time]), visit, articles, shown, np.zeros(count, bool))
        counter = Counter(self._timeline, asked, history, spec.delay)

        values = signals_of_pairs(counter, spec, spec.names, shown.owners(), shown.values)
        context = {name: visit[name].astype(np.float32).repeat(count) for name in spec.context}
        names = self._parts.click_signals
        of_clicks = signals_of_pairs(counter, spec, names, history.owners(), history.values)
        return ListSignals(
            {SIGNALS: with_relative(values, list_means(values, shown)), **context},
            dict(zip(names, of_clicks.T, strict=True)),
        )

    @functools.cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self._events)

    def _set_events(self, events: Events) -> None:
        self._events, self._current = events, None
        vars(self).pop("_timeline", None)
