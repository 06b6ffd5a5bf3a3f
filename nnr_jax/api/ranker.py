"""One trained seed over a catalogue: vectors, recommendations and their reasons."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from nnr_jax.api import articles as catalogues
from nnr_jax.api.explanation import Explanation
from nnr_jax.batching.batch import Batch, Mentions, Pairs, Users
from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.chunks import most_pairs
from nnr_jax.config.resolving import grouping_of
from nnr_jax.data.folder import Folder, merge
from nnr_jax.data.loaded import Data
from nnr_jax.data.tables import unix_seconds
from nnr_jax.data.text import tokenize
from nnr_jax.errors import InputError
from nnr_jax.evaluation import encode_catalogue
from nnr_jax.models.embeddings import gather
from nnr_jax.models.recommender import Recommender, Scored, concatenate
from nnr_jax.trained import Trained

Ids = Sequence[Any]


class Ranker:
    """Clicks are ids or raw `titles`, oldest first. Only some models read `user` and `time`."""

    def __init__(self, run: Trained, seed: int, folder: Folder) -> None:
        self.seed, self.params = seed, run.checkpoints.best(seed)
        self.articles = folder.news.set_index("id")[["title", "category"]]
        self._run, self._folder, self._encoder = run, folder, catalogues.Encoder(run)
        self._model, self._length = run.model, run.config.data.history_length
        self._variables = run.model.variables_for(jax.device_put(self.params))

    @classmethod
    def of(
        cls, run: Trained, seed: int | None, source: catalogues.Source, data: Data | None
    ) -> "Ranker":
        return cls(run, run.choose_seeds(seed)[0], catalogues.catalogue_of(run, source, data))

    def article_vectors(self, *, user: Any = None, time: Any = None) -> pd.DataFrame:
        scored = self._score(self._history((), ()), np.arange(len(self.articles)), user, time)
        return pd.DataFrame(np.float32(scored.candidates), self.articles.index)

    def user_vectors(
        self, histories: Mapping[Any, Ids], *, candidate: Any = None, time: Any = None
    ) -> pd.DataFrame:
        """For each user id and its clicks. DKN's and CAUM's vectors are for one `candidate`."""
        if self._model.user_encoder.needs.candidate and candidate is None:
            raise InputError("this model's user vector depends on the `candidate`; give its id")
        row = self._rows([candidate]) if candidate is not None else np.zeros(1, int)
        scored = (
            self._score(self._history(it, ()), row, user, time) for user, it in histories.items()
        )
        return pd.DataFrame([np.float32(it.users[0]) for it in scored], list(histories))

    def recommend(
        self,
        clicks: Ids = (),
        *,
        titles: Sequence[str] = (),
        k: int = 10,
        user: Any = None,
        time: Any = None,
    ) -> pd.DataFrame:
        """The `k` best articles that are not among the clicks."""
        if k < 1 or not (len(clicks) or len(titles)):
            raise InputError("give at least one click or title, and a `k` of 1 or more")
        scored = self._score(
            self._history(clicks, titles), np.arange(len(self.articles)), user, time
        )
        ranked = self.articles.assign(score=scored.scores)
        return ranked.drop(index=self.articles.index[self._rows(clicks)]).nlargest(k, "score")

    def explain(
        self,
        candidate: Any,
        clicks: Ids = (),
        *,
        titles: Sequence[str] = (),
        user: Any = None,
        time: Any = None,
    ) -> Explanation:
        rows = self._rows(clicks)
        known = catalogues.subset(self._folder, np.union1d(rows, self._rows([candidate])))
        folder = merge([known, catalogues.from_titles(titles)] if len(titles) else [known])
        place = pd.Index(known.news["id"]).get_indexer(
            self.articles.index[[*rows, *self._rows([candidate])]]
        )
        history = [*place[:-1], *range(len(known.news), len(folder.news))][-self._length :]
        count, listed = len(history), np.array([*history, place[-1]])
        encoded = self._encoder.encode(catalogues.subset(folder, listed))
        catalogue = Catalogue(encoded.fields, encoded.frozen, (self._run.config.data.title_length,))
        everything = np.arange(count + 1)
        batch = self._batch(count, everything, count + 1, user, time)._replace(
            articles=(everything,)
        )
        scored, sown = _trace(self._model, self._variables, catalogue, batch)

        news = folder.news.iloc[listed].reset_index(drop=True)
        over_words = _weights(sown, "news_encoder", (count + 1, catalogue.lengths[0]))
        words = [
            (position, news["id"][position], word, weight)
            for position, title in enumerate(news["title"])
            for word, weight in zip(tokenize(title), over_words[position], strict=False)
        ]
        over_clicks = _weights(sown, "user_encoder", (1, self._length))[-1, :count]
        table = news[["id", "title"]][:count].assign(attention=over_clicks)
        if self._run.config.fusion == "late":
            vectors = np.asarray(scored.candidates, np.float32)
            table["share"] = vectors[:count] @ vectors[count] / max(count, 1)
        words = pd.DataFrame(words, columns=["position", "id", "word", "attention"])
        return Explanation(str(candidate), float(scored.scores[count]), table, words)

    def __repr__(self) -> str:
        config = self._run.config
        about = f"{config.model}, {config.fusion} fusion, seed {self.seed}"
        return f"Ranker({about}, {len(self.articles):,} articles)"

    @functools.cached_property
    def _encoded(self) -> Any:
        return self._encode(self._folder)

    def _encode(self, folder: Folder) -> Any:
        articles = self._encoder.encode(folder)
        catalogue = Catalogue(
            articles.fields, articles.frozen, (self._run.config.data.title_length,)
        )
        encoded = encode_catalogue(self._model, self._variables, catalogue, (0, len(articles)))
        return encoded[0] if self._model.personalised else encoded

    def _rows(self, ids: Ids) -> np.ndarray:
        if isinstance(ids, str):
            raise InputError(f"give clicks as a list, as in [{ids!r}]")
        rows = self.articles.index.get_indexer([str(it) for it in ids])
        for missing in np.flatnonzero(rows < 0)[:1]:
            raise InputError(
                f"{list(ids)[missing]!r} is not in the catalogue; raw titles go in `titles`"
            )
        return rows

    def _history(self, clicks: Ids, titles: Sequence[str]) -> tuple[Any, int]:
        """The latest clicks, encoded and padded, and how many are real."""
        rows, encoded = self._rows(clicks), self._encoded
        if len(titles):
            encoded = concatenate(
                [gather(encoded, rows), self._encode(catalogues.from_titles(titles))]
            )
            rows = np.arange(len(rows) + len(titles))
        rows = rows[-self._length :]
        return gather(encoded, np.pad(rows, (0, self._length - len(rows)))), len(rows)

    def _score(self, history: tuple[Any, int], rows: np.ndarray, user: Any, time: Any) -> Scored:
        most = most_pairs(grouping_of(self._run.config, self._model), self._length)
        size, (clicks, count) = min(most, len(rows)), history
        batch = self._batch(count, self._length + np.arange(size), self._length + size, user, time)
        chunks = np.resize(rows, (-(-len(rows) // size), size))
        scored = [
            _score(self._model, self._variables, clicks, self._encoded, it, batch) for it in chunks
        ]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *scored)

    def _batch(
        self, clicks: int, candidates: np.ndarray, items: int, user: Any, time: Any
    ) -> Batch:
        """One user, whose clicks are the first items."""
        if self._model.timed and time is None:
            raise InputError("this model reads the impression's `time`; give one")
        moment = pd.to_datetime([time or 0], utc=True).tz_localize(None).to_numpy()
        ids, _ = self._run.vocabularies["users"].encode([str(user)])
        steps = np.arange(self._length)[None]
        users = Users(ids, unix_seconds(moment), np.where(steps < clicks, steps, 0), steps < clicks)
        mentions = Mentions(np.arange(items), np.zeros(items, int))
        return Batch((), (mentions,), (users,), (Pairs(np.zeros_like(candidates), candidates),))


@functools.partial(jax.jit, static_argnames="model")
def _score(
    model: Recommender, variables: Any, clicks: Any, news: Any, rows: Any, batch: Batch
) -> Any:
    items = model.join([concatenate([clicks, gather(news, rows)])])
    return model.apply(variables, items, batch, method="score")


@functools.partial(jax.jit, static_argnames="model")
def _trace(model: Recommender, variables: Any, catalogue: Catalogue, batch: Batch) -> Any:
    return model.apply(variables, catalogue, batch, mutable=["intermediates"])


def _weights(sown: Any, part: str, shape: tuple[int, int]) -> np.ndarray:
    """The part's attention weights over this many steps: the title's, if there is a choice."""
    leaves = jax.tree.leaves_with_path(sown.get("intermediates", {}).get(part, {}))
    found = {jax.tree_util.keystr(path): it for path, it in leaves if it.shape[1:] == shape[1:]}
    path = max(found, key=lambda path: "title" in path, default=None)
    return np.asarray(found[path], np.float32) if path else np.full(shape, np.nan)
