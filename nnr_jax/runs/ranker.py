"""One trained seed over a catalogue: vectors, recommendations and their reasons."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from nnr_jax.batching.batch import Batch, Mentions, lay_out
from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.evaluation import most_pairs
from nnr_jax.data.encoded import UNKNOWN
from nnr_jax.data.log import Log, merge
from nnr_jax.data.pair_features import pair_features
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.text import as_ids, tokenize
from nnr_jax.errors import InputError
from nnr_jax.evaluation.evaluator import encode_catalogue
from nnr_jax.models import DotProduct, LateFusion
from nnr_jax.models.embeddings import concatenate, gather
from nnr_jax.models.recommender import Recommender, Scored
from nnr_jax.runs.articles import ArticleEncoder, from_titles
from nnr_jax.runs.explanation import Explanation, attention_weights
from nnr_jax.runs.provenance import describe_model
from nnr_jax.runs.trained import TrainedModel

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
        self.articles = catalogue.articles.set_index("id")[["title", "category"]]
        self._run, self._catalogue, self._encoder = run, catalogue, ArticleEncoder(run)
        self._model, self._length = run.recommender, run.experiment.grouping.history_length
        self._variables = run.recommender.variables_for(jax.device_put(self.params))

    def article_vectors(self, *, user: Any = None, time: Any = None) -> pd.DataFrame:
        """Each article's news vector."""
        scored = self._score((), (), np.arange(len(self.articles)), user, time)
        return pd.DataFrame(np.float32(scored.candidates), self.articles.index)

    def user_vectors(
        self, histories: Mapping[Any, Ids], *, candidate: Any = None, time: Any = None
    ) -> pd.DataFrame:
        """A vector for each user id and its clicks. DKN, CAUM and MINER need a `candidate` id."""
        if self._model.parts.user.needs.candidate and candidate is None:
            raise InputError("this model's user vector depends on the `candidate`; give its id")
        row = self._rows([candidate]) if candidate is not None else np.zeros(1, int)
        vectors = [
            self._score(clicks, (), row, user, time).users[0] for user, clicks in histories.items()
        ]
        return pd.DataFrame(list(map(np.float32, vectors)), list(histories))

    def recommend(
        self,
        clicks: Ids = (),
        *,
        titles: Sequence[str] = (),
        k: int = 10,
        user: Any = None,
        time: Any = None,
    ) -> pd.DataFrame:
        """The `k` best articles that are not among the clicks, with their scores."""
        if k < 1 or not (len(clicks) or len(titles)):
            raise InputError("give at least one click or title, and a `k` of 1 or more")
        scored = self._score(clicks, titles, np.arange(len(self.articles)), user, time)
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
        """What the model attends to when it scores one candidate for these clicks."""
        history, row = self._history_rows(clicks, titles), self._rows([candidate])
        used, places = np.unique(np.append(self._rows(clicks), row), return_inverse=True)
        known = merge(
            [self._catalogue.only_articles(used), *([from_titles(titles)] if len(titles) else [])]
        )
        places = np.concatenate([places[:-1], len(used) + np.arange(len(titles)), places[-1:]])
        listed, count = known.only_articles(places[-len(history) - 1 :]), len(history)
        catalogue, items = self._encoder.encode(listed), np.arange(count + 1)
        batch = self._batch(history, np.append(history, row), items, user, time)._replace(
            articles=(items,)
        )
        scored, sown = _trace(self._model, self._variables, catalogue, batch)

        articles, fields = listed.articles, self._run.experiment.fields
        over_words = attention_weights(sown, "news_encoder", (count + 1, fields.title_length))
        words = [
            (position, articles["id"][position], word, weight)
            for position, title in enumerate(articles["title"])
            for word, weight in zip(
                tokenize(title, fields.split_unspaced), over_words[position], strict=False
            )
        ]
        over_clicks = attention_weights(sown, "user_encoder", (1, self._length))[-1, :count]
        table = articles[["id", "title"]][:count].assign(attention=over_clicks)
        if (type(self._model.parts.user), type(self._model.parts.scorer)) == (
            LateFusion,
            DotProduct,
        ):
            vectors = np.asarray(scored.candidates, np.float32)
            table["share"] = vectors[:count] @ vectors[count] / max(count, 1)
        by_word = pd.DataFrame(words, columns=["position", "id", "word", "attention"])
        return Explanation(str(candidate), float(scored.scores[count]), table, by_word)

    def __repr__(self) -> str:
        model = describe_model(self._run.experiment.settings)
        return f"Ranker({model}, seed {self.seed}, {len(self.articles):,} articles)"

    @functools.cached_property
    def _encoded(self) -> Any:
        return self._encode(self._catalogue)

    def _encode(self, log: Log) -> Any:
        starts = (0, len(log.articles))
        encoded = encode_catalogue(self._model, self._variables, self._encoder.encode(log), starts)
        return encoded[0] if self._model.parts.personalised else encoded

    def _rows(self, ids: Ids) -> np.ndarray:
        if isinstance(ids, str):
            raise InputError(f"give clicks as a list, as in [{ids!r}]")
        rows = self.articles.index.get_indexer(_as_text(ids))
        if (rows < 0).any():
            missing = list(ids)[rows.argmin()]
            raise InputError(f"{missing!r} is not in the catalogue; raw titles go in `titles`")
        return rows

    def _history_rows(self, clicks: Ids, titles: Sequence[str]) -> np.ndarray:
        """The latest clicks as rows of the catalogue, which the raw titles follow."""
        return np.append(self._rows(clicks), len(self.articles) + np.arange(len(titles)))[
            -self._length :
        ]

    def _score(
        self, clicks: Ids, titles: Sequence[str], rows: np.ndarray, user: Any, time: Any
    ) -> Scored:
        """Scores these rows of the catalogue for one user, in chunks of one shape."""
        history = self._history_rows(clicks, titles)
        known, places = self._encoded, history
        if len(titles):
            known = concatenate(
                [gather(known, self._rows(clicks)), self._encode(from_titles(titles))]
            )
            places = np.arange(len(clicks) + len(titles))[-self._length :]
        clicked = gather(known, np.pad(places, (0, self._length - len(places))))
        size = min(most_pairs(self._run.experiment.grouping, self._length), len(rows))
        items, scored = self._length + np.arange(size), []
        for chunk in np.resize(rows, (-(-len(rows) // size), size)):
            batch = self._batch(history, chunk, items, user, time)
            scored.append(
                _score(self._model, self._variables, clicked, self._encoded, chunk, batch)
            )
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *scored)

    def _batch(
        self, history: np.ndarray, rows: np.ndarray, items: np.ndarray, user: Any, time: Any
    ) -> Batch:
        """One user, whose clicks are the first items. The candidates `rows` are these `items`."""
        if self._model.parts.timed and time is None:
            raise InputError("this model reads the impression's `time`; give one")
        ids, _ = self._run.vocabularies["users"].encode([] if user is None else _as_text([user]))
        features = pair_features(self._model.parts.pair_features, _one_row(history), _one_row(rows))
        batch = lay_out(
            ids if len(ids) else np.array([UNKNOWN], np.int32),
            np.array([0 if time is None else _unix_seconds(time)], np.int32),
            _one_row(np.arange(len(history))),
            _one_row(items),
            {name: feature.values for name, feature in features.items()},
            [(0, 1, self._length)],
            None,
        )
        count = items[-1] + 1
        return batch._replace(mentions=(Mentions(np.arange(count), np.zeros(count, int)),))


def _as_text(ids: Ids) -> list[str]:
    return as_ids(pd.Series(list(ids), dtype=object)).to_pylist()


def _one_row(values: np.ndarray) -> Ragged:
    return Ragged.from_lengths(values.astype(np.int32), np.array([len(values)]))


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


@functools.partial(jax.jit, static_argnames="model")
def _score(
    model: Recommender, variables: Any, clicks: Any, news: Any, rows: Any, batch: Batch
) -> Any:
    items = model.join([concatenate([clicks, gather(news, rows)])])
    return model.apply(variables, items, batch, method="score")


@functools.partial(jax.jit, static_argnames="model")
def _trace(model: Recommender, variables: Any, catalogue: Catalogue, batch: Batch) -> Any:
    return model.apply(variables, catalogue, batch, mutable=["intermediates"])
