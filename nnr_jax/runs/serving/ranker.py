"""One trained seed over a catalogue: vectors, recommendations and their reasons."""

import functools
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nnr_jax.data.encoded import UNKNOWN
from nnr_jax.data.log import Log, merge
from nnr_jax.data.text import as_ids
from nnr_jax.errors import InputError
from nnr_jax.runs.provenance import describe_model
from nnr_jax.runs.serving.articles import ArticleEncoder, from_titles
from nnr_jax.runs.serving.explanation import Explanation, explain
from nnr_jax.runs.serving.index import ArticleIndex, Request
from nnr_jax.runs.trained import TrainedModel
from nnr_jax.runs.workdir import PathLike

Ids = Sequence[Any]


class Ranker:
    """One seed's model over a catalogue of articles. `Run.ranker` makes one.

    Clicks are article ids or raw `titles`, oldest first. NPA and LSTUR also read the `user` id. A
    model that reads the `time` takes a date, its text, or Unix seconds.

    Attributes:
        seed: The seed.
        params: Its weights.
        articles: The catalogue's titles and categories, by id.
    """

    def __init__(self, run: TrainedModel, seed: int, catalogue: Log) -> None:
        self.seed, self.params = seed, run.params(seed)
        self._run, self._encoder = run, ArticleEncoder(run)
        self._user_ids = run.vocabularies["users"].trained_ids()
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
    ) -> pd.DataFrame:
        """The `k` best articles, by id, with their titles, categories and scores.

        Args:
            clicks: The ids of what the user has read.
            titles: Raw titles that the user has read since.
            k: The most articles to give.
            candidates: The ids to choose among. By default, the whole catalogue.
            keep_clicked: Whether an article among the `clicks` may be recommended.
            user: The user's id.
            time: When the articles are shown.
        """
        if k < 1 or not (len(clicks) or len(titles)):
            raise InputError("give at least one click or title, and a `k` of 1 or more")
        request = self._request(clicks, titles, user, time)
        ((rows, scores),) = self._index.best([request], self._pool(candidates), k, keep_clicked)
        return pd.DataFrame(self._columns(rows, scores), self.articles.index[rows], copy=False)

    def recommend_many(
        self,
        histories: Mapping[Any, Ids],
        *,
        k: int = 10,
        candidates: Ids | None = None,
        keep_clicked: bool = False,
        time: Any = None,
    ) -> pd.DataFrame:
        """What `recommend` gives each user, as rows of `user`, `rank`, `id` and the rest.

        `histories` has each user id with its clicks. The other arguments are as in `recommend`.
        """
        if not hasattr(histories, "items") or not len(histories) or k < 1:
            raise InputError("give a dict of each user's clicks, and a `k` of 1 or more")
        users, clicks = zip(*histories.items(), strict=True)
        if empty := [user for user, own in zip(users, clicks, strict=True) if not len(own)]:
            raise InputError(f"the user {empty[0]!r} has no clicks; give at least one")
        rows = self._rows([click for own in clicks for click in _listed("clicks", own)])
        seconds, ends = self._seconds(time), np.cumsum([len(own) for own in clicks])
        requests = [
            Request(own, self._user_ids.get(user, UNKNOWN), seconds)
            for user, own in zip(_as_text(users), np.split(rows, ends[:-1]), strict=True)
        ]
        found = list(self._index.best(requests, self._pool(candidates), k, keep_clicked))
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
        self._index.extend(kept, encoded)
        self._set_catalogue(joined)

    def article_vectors(self, *, user: Any = None, time: Any = None) -> pd.DataFrame:
        """Each article's news vector."""
        scored = self._index.score(self._request((), (), user, time), np.arange(len(self.articles)))
        return pd.DataFrame(np.float32(scored.candidates), self.articles.index)

    def user_vectors(
        self, histories: Mapping[Any, Ids], *, candidate: Any = None, time: Any = None
    ) -> pd.DataFrame:
        """A vector for each user id and its clicks. DKN, CAUM and MINER need a `candidate` id."""
        if self._run.recommender.parts.user.needs.candidate and candidate is None:
            raise InputError("this model's user vector depends on the `candidate`; give its id")
        row = self._rows([candidate]) if candidate is not None else np.zeros(1, int)
        requests = [self._request(clicks, (), user, time) for user, clicks in histories.items()]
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
    ) -> Explanation:
        """What the model attends to when it scores one candidate for these clicks."""
        request, row = self._request(clicks, (), user, time), self._rows([candidate])
        used, places = np.unique(np.append(request.clicks, row), return_inverse=True)
        raw = [self._encoder.completed(from_titles(titles))] if len(titles) else []
        known = merge([self._catalogue.only_articles(used), *raw])
        places = np.concatenate([places[:-1], len(used) + np.arange(len(titles)), places[-1:]])
        places = places[-self._run.experiment.grouping.history_length - 1 :]
        listed = known.only_articles(places)
        catalogue = self._encoder.encode(listed)
        return explain(self._run, self.params, request, places, listed.articles, catalogue)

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

    def _request(self, clicks: Ids, titles: Sequence[str], user: Any, time: Any) -> Request:
        rows = self._rows(_listed("clicks", clicks))
        number = UNKNOWN if user is None else self._user_ids.get(user)
        number = number or self._user_ids.get(_as_text([user])[0], UNKNOWN)
        raw = self._encoder.encode(from_titles(titles)) if len(titles) else None
        return Request(rows, number, self._seconds(time), raw)

    def _seconds(self, time: Any) -> int:
        if self._run.recommender.parts.timed and time is None:
            raise InputError("this model reads the impression's `time`; give one")
        return 0 if time is None else _unix_seconds(time)

    def _pool(self, candidates: Ids | None) -> np.ndarray | None:
        if candidates is None:
            return None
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
