"""One trained seed over a catalogue: vectors, recommendations and their reasons."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nnr_jax.data.encoded import UNKNOWN
from nnr_jax.data.location import existing
from nnr_jax.data.log import Log, merge
from nnr_jax.data.readers import read_impressions
from nnr_jax.data.text import as_ids
from nnr_jax.errors import InputError
from nnr_jax.runs.provenance import describe_model
from nnr_jax.runs.serving.articles import ArticleEncoder, from_titles
from nnr_jax.runs.serving.attribution import added_by_signals
from nnr_jax.runs.serving.explanation import Explanation, explain
from nnr_jax.runs.serving.index import ArticleIndex, Request
from nnr_jax.runs.serving.recent import RecentLog
from nnr_jax.runs.trained import TrainedModel
from nnr_jax.runs.workdir import PathLike

Ids = Sequence[Any]
Context = Mapping[str, Any] | None


class Ranker:
    """One seed's model over a catalogue of articles. `Run.ranker` makes one.

    Clicks are article ids or raw `titles`, oldest first. NPA and LSTUR also read the `user` id. A
    model that reads the `time` takes a date, its text, or Unix seconds.

    A model with signals counts them from the run's logs and from those given to `observe`. By
    default its `time` is just after the latest of those impressions, and its candidates are the
    articles that were shown in the day before that time. It also serves a user without clicks.

    Attributes:
        seed: The seed.
        params: Its weights.
        articles: The catalogue's titles and categories, by id.
    """

    def __init__(self, run: TrainedModel, seed: int, catalogue: Log) -> None:
        self.seed, self.params = seed, run.params(seed)
        self._run, self._encoder = run, ArticleEncoder(run)
        self._user_ids = run.vocabularies["users"].trained_ids()
        self._recent = RecentLog(run, catalogue) if run.experiment.parts.signals else None
        self._set_catalogue(self._encoder.completed(catalogue))

    def recommend(
        self,
        clicks: Ids = (),
        *,
        titles: Sequence[str] = (),
        k: int = 10,
        candidates: Ids | None = None,
        keep_clicked: bool = False,
        user: Any = None,
        time: Any = None,
        context: Context = None,
    ) -> pd.DataFrame:
        """The `k` best articles, by id, with their titles, categories and scores.

        Args:
            clicks: The ids of what the user has read.
            titles: Raw titles that the user has read since.
            k: The most articles to give.
            candidates: The ids to choose among. By default the whole catalogue, or with signals
                the last day's articles.
            keep_clicked: Whether an article among the `clicks` may be recommended.
            user: The user's id.
            time: When the articles are shown.
            context: A number for each context column that the model reads, or None for a gap.
        """
        if k < 1 or not (len(clicks) or len(titles) or self._recent):
            raise InputError("give at least one click or title, and a `k` of 1 or more")
        request = self._request(clicks, titles, user, time, context)
        pool = self._pool(candidates, request.time)
        ((rows, scores),) = self._index.best([request], pool, k, keep_clicked)
        return pd.DataFrame(self._columns(rows, scores), self.articles.index[rows], copy=False)

    def recommend_many(
        self,
        histories: Mapping[Any, Ids],
        *,
        k: int = 10,
        candidates: Ids | None = None,
        keep_clicked: bool = False,
        time: Any = None,
        context: Context = None,
    ) -> pd.DataFrame:
        """What `recommend` gives each user, as rows of `user`, `rank`, `id` and the rest.

        `histories` has each user id with its clicks. The other arguments are as in `recommend`.
        """
        if not hasattr(histories, "items") or not len(histories) or k < 1:
            raise InputError("give a dict of each user's clicks, and a `k` of 1 or more")
        users, clicks = zip(*histories.items(), strict=True)
        empty = [user for user, own in zip(users, clicks, strict=True) if not len(own)]
        if empty and not self._recent:
            raise InputError(f"the user {empty[0]!r} has no clicks; give at least one")
        rows = self._rows([click for own in clicks for click in _listed("clicks", own)])
        seconds, ends = self._seconds(time), np.cumsum([len(own) for own in clicks])
        requests = [
            self._with_signals(
                Request(own, self._user_ids.get(user, UNKNOWN), seconds), user, context, None
            )
            for user, own in zip(_as_text(users), np.split(rows, ends[:-1]), strict=True)
        ]
        found = list(self._index.best(requests, self._pool(candidates, seconds), k, keep_clicked))
        best, scores = map(np.concatenate, zip(*found, strict=True))
        counts = [len(own) for own, _ in found]
        table = {
            "user": pd.Series(users).repeat(counts).to_numpy(),
            "rank": np.concatenate([np.arange(1, count + 1) for count in counts]),
            "id": self.articles.index[best],
        }
        return pd.DataFrame(table | self._columns(best, scores))

    def add_articles(self, articles: pd.DataFrame | PathLike) -> None:
        """Adds the articles of a frame or a log's folder. One with a known id replaces the old.

        Only these are encoded. If they are refused, the catalogue stays as it was.
        """
        new = self._encoder.completed(self._run.catalogue(articles, None))
        encoded = self._encoder.encode(new)
        kept = np.flatnonzero(~self.articles.index.isin(new.articles["id"]))
        joined = merge([self._catalogue.only_articles(kept), new])
        index = self._index  # It encodes the old catalogue, if no request has yet.
        if self._recent:
            self._recent.set_catalogue(joined)
        index.extend(kept, encoded)
        self._set_catalogue(joined)

    def observe(self, log: pd.DataFrame | PathLike) -> None:
        """Counts further impressions toward the signals. It trains nothing.

        `log` is a log's folder, or a frame of impressions of the catalogue's articles. One of the
        same user and second as a known impression replaces that.
        """
        if not self._recent:
            raise InputError("this model reads no signals, so it has no use for a log")
        given = log if isinstance(log, pd.DataFrame) else existing("log", log)
        options = self._run.experiment.parsing
        self._recent.observe(read_impressions(given, self._catalogue, options))

    def article_vectors(self, *, user: Any = None, time: Any = None) -> pd.DataFrame:
        """Each article's news vector."""
        request = self._request((), (), user, time, self._no_context)
        scored = self._index.score(request, np.arange(len(self.articles)))
        return pd.DataFrame(np.float32(scored.candidates), self.articles.index)

    def user_vectors(
        self, histories: Mapping[Any, Ids], *, candidate: Any = None, time: Any = None
    ) -> pd.DataFrame:
        """A vector for each user id and its clicks. DKN, CAUM and MINER need a `candidate` id."""
        if self._run.recommender.parts.user.needs.candidate and candidate is None:
            raise InputError("this model's user vector depends on the `candidate`; give its id")
        row = self._rows([candidate]) if candidate is not None else np.zeros(1, int)
        requests = [
            self._request(clicks, (), user, time, self._no_context)
            for user, clicks in histories.items()
        ]
        vectors = [np.float32(self._index.score(request, row).users[0]) for request in requests]
        return pd.DataFrame(vectors, list(histories))

    def explain(
        self,
        candidate: Any,
        clicks: Ids = (),
        *,
        titles: Sequence[str] = (),
        user: Any = None,
        time: Any = None,
        context: Context = None,
        candidates: Ids | None = None,
        keep_clicked: bool = False,
    ) -> Explanation:
        """What the model attends to when it scores one candidate, and what any signals add.

        The arguments are as in `recommend`. Signals are relative to the other `candidates`.
        """
        request, row = self._request(clicks, titles, user, time, context), self._rows([candidate])
        pool = self._pool(candidates, request.time) if self._recent else None
        left_out = row if keep_clicked else np.append(row, request.clicks)
        signals = request.signals(
            row if pool is None else np.append(row, np.setdiff1d(pool, left_out))
        )
        used, places = np.unique(np.append(request.clicks, row), return_inverse=True)
        raw = [self._encoder.completed(from_titles(titles))] if len(titles) else []
        known = merge([self._catalogue.only_articles(used), *raw])
        places = np.concatenate([places[:-1], len(used) + np.arange(len(titles)), places[-1:]])
        places = places[-self._run.experiment.grouping.history_length - 1 :]
        listed = known.only_articles(places)
        catalogue = self._encoder.encode(listed)
        why = explain(self._run, self.params, request, places, listed.articles, catalogue, signals)
        if not (names := self._run.experiment.parts.signals.names):
            return why
        added = added_by_signals(self._index, request, row[0], names, signals)
        return dataclasses.replace(why, signals=added)

    def __repr__(self) -> str:
        model = describe_model(self._run.experiment.settings)
        return f"Ranker({model}, seed {self.seed}, {len(self.articles):,} articles)"

    @functools.cached_property
    def _index(self) -> ArticleIndex:
        run, catalogue = self._run, self._encoder.encode(self._catalogue)
        return ArticleIndex(run.recommender, self.params, run.experiment.grouping, catalogue)

    def _set_catalogue(self, catalogue: Log) -> None:
        self._catalogue = catalogue
        self.articles = catalogue.articles.set_index("id")[["title", "category"]]
        self._row_of = dict(zip(self.articles.index.tolist(), itertools.count()))
        self._texts = {name: column.array for name, column in self.articles.items()}

    @property
    def _no_context(self) -> Context:
        return dict.fromkeys(self._run.experiment.parts.signals.needed_context)

    def _request(
        self, clicks: Ids, titles: Sequence[str], user: Any, time: Any, context: Context
    ) -> Request:
        rows = self._rows(_listed("clicks", clicks))
        number = UNKNOWN if user is None else self._user_ids.get(user)
        number = number or self._user_ids.get(_as_text([user])[0], UNKNOWN)
        raw = from_titles(titles) if len(titles) else None
        encoded = self._encoder.encode(raw) if raw else None
        return self._with_signals(
            Request(rows, number, self._seconds(time), encoded), user, context, raw
        )

    def _with_signals(
        self, request: Request, user: Any, context: Context, titles: Log | None
    ) -> Request:
        if not self._recent:
            return request
        visit = self._recent.visit(_as_text([user])[0], context)
        count = functools.partial(self._recent.signals, visit, request.time, request.clicks, titles)
        return dataclasses.replace(request, signals=count)

    def _seconds(self, time: Any) -> int:
        if self._recent and time is None:
            return self._recent.now
        if self._run.recommender.parts.timed and time is None:
            raise InputError("this model reads the impression's `time`; give one")
        return 0 if time is None else _unix_seconds(time)

    def _pool(self, candidates: Ids | None, time: int) -> np.ndarray | None:
        if candidates is None:
            return self._recent.current(time) if self._recent else None
        if not len(rows := self._rows(_listed("candidates", candidates))):
            raise InputError("give at least one of the `candidates`, or None for all articles")
        return np.unique(rows)

    def _rows(self, ids: Sequence[Any]) -> np.ndarray:
        # Most ids are text already, and converting them would be much of a request's time.
        texts = (
            ids
            if all(isinstance(id_, str) and id_ in self._row_of for id_ in ids)
            else _as_text(ids)
        )
        rows = np.array([self._row_of.get(text, -1) for text in texts], int)
        if (rows < 0).any():
            raise InputError(
                f"{ids[int(rows.argmin())]!r} is not in the catalogue; add it with `add_articles`, "
                "or give a click's raw title in `titles`"
            )
        return rows

    def _columns(self, rows: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
        return {name: texts.take(rows) for name, texts in self._texts.items()} | {"score": scores}


def _listed(name: str, ids: Iterable[Any]) -> list[Any]:
    if isinstance(ids, str):
        raise InputError(f"give {name} as a list, as in [{ids!r}]")
    return list(ids)


def _as_text(ids: Ids) -> list[str]:
    return as_ids(pd.Series(list(ids), dtype=object)).to_pylist()


def _unix_seconds(time: Any) -> int:
    """A number is Unix seconds already. A time without a zone counts as UTC, as a log's does."""
    try:
        seconds = int(
            float(time) if isinstance(time, numbers.Real) else pd.Timestamp(time).timestamp()
        )
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"time cannot be {time!r}; give a date, or Unix seconds") from None
    if not -(2**31) <= seconds < 2**31:
        raise InputError(
            f"time cannot be {time!r}; it must be before 2038, and a number is in seconds"
        )
    return seconds
