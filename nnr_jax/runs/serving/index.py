"""A catalogue as one seed has encoded it, and the compiled programs that score it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnr_jax.batching.batch import Batch, Mentions, lay_out
from nnr_jax.batching.catalogue import Catalogue, Grouping
from nnr_jax.batching.evaluation import most_pairs
from nnr_jax.batching.shapes import power_of_two
from nnr_jax.data.pair_features import pair_features
from nnr_jax.data.ragged import Ragged
from nnr_jax.evaluation.evaluator import encode_catalogue
from nnr_jax.models import DotProduct
from nnr_jax.models.build import Params
from nnr_jax.models.embeddings import concatenate, gather
from nnr_jax.models.recommender import Recommender, Scored
from nnr_jax.runs.serving.products import (
    SHORTLIST,
    Coarse,
    coarsened,
    top_products,
    top_products_of_one,
)
from nnr_jax.runs.serving.recent import ListSignals

USERS_PER_CHUNK = 128
# From this many articles on, one user's best are found faster by way of coarse vectors.
LONG_CATALOGUE = 16_384
# The encoded articles have spare rows, in steps of this many, so that adding some compiles nothing.
ROWS_PER_STEP = 1024


@dataclasses.dataclass(frozen=True)
class Request:
    """One user to score for.

    Attributes:
        clicks: All of the user's clicks, oldest first, as rows of the catalogue.
        user: The user's id in the run's vocabulary.
        time: Unix seconds.
        titles: Articles outside the catalogue, which count as the latest clicks.
        signals: Gives the signals of an impression that shows some rows, if the model reads any.
    """

    clicks: np.ndarray
    user: int
    time: int
    titles: Catalogue | None = None
    signals: Callable[[np.ndarray], ListSignals] = lambda rows: ListSignals({}, {})


class ArticleIndex:
    """Scores the articles of a catalogue, which are encoded once."""

    def __init__(
        self, model: Recommender, params: Params, grouping: Grouping, catalogue: Catalogue
    ) -> None:
        self._model, self._grouping, self._length = model, grouping, grouping.history_length
        self._variables = model.variables_for(jax.device_put(params))
        self._size = _count(catalogue)
        self._news = _gather(self._encode(catalogue), _with_spare_rows(np.arange(self._size)))

    def extend(self, kept: np.ndarray, catalogue: Catalogue) -> None:
        """Keeps these rows, and encodes the catalogue's articles to follow them."""
        added = _count(self._news) + np.arange(_count(catalogue))
        rows = np.concatenate([kept, added])
        self._news = _joined(self._news, self._encode_few(catalogue), _with_spare_rows(rows))
        self._size = len(rows)
        vars(self).pop("_coarse", None)

    def score(self, request: Request, rows: np.ndarray) -> Scored:
        """Scores these rows for one user, in chunks of one shape."""
        history, clicked = self._clicked(request)
        size = min(most_pairs(self._grouping, self._length), power_of_two(len(rows)))
        items, scored = self._length + np.arange(size), []
        signals = request.signals(rows)
        for places in np.resize(np.arange(len(rows)), (-(-len(rows) // size), size)):
            chunk, own = rows[places], signals.take(places)
            batch = one_user(self._model, self._length, request, history, chunk, items, own)
            scored.append(_score(self._model, self._variables, clicked, self._news, chunk, batch))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *scored)

    def best(
        self, requests: Sequence[Request], rows: np.ndarray | None, k: int, keep_clicked: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each user's `k` best of these rows, or of all, and their scores."""
        parts, skipped = self._model.parts, np.zeros(0, int)
        left_out = [skipped if keep_clicked else request.clicks for request in requests]
        is_product = type(parts.scorer) is DotProduct and not parts.candidate_aware
        if is_product and not parts.personalised and not parts.signals:
            for start in range(0, len(requests), USERS_PER_CHUNK):
                chunk = slice(start, start + USERS_PER_CHUNK)
                yield from self._best_products(requests[chunk], left_out[chunk], rows, k)
            return
        rows = np.arange(self._size) if rows is None else rows
        for request, clicks in zip(requests, left_out, strict=True):
            own = rows[~np.isin(rows, clicks)]
            scores = self.score(request, own).scores if len(own) else np.zeros(0, np.float32)
            order = np.argsort(-scores, kind="stable")[:k]
            yield own[order], np.asarray(scores)[order]

    def _best_products(
        self, requests: Sequence[Request], left_out: Sequence, rows: np.ndarray | None, k: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Where a score is the product of two vectors, all of them are one matrix product."""
        count = self._size if rows is None else len(rows)
        padded = None if rows is None else np.resize(rows, power_of_two(count))
        # Enough to leave `k` once the clicks are taken out.
        most = power_of_two(k + max(map(len, left_out)))
        most = min(most, _count(self._news) if padded is None else len(padded))
        is_long = padded is None and count >= max(LONG_CATALOGUE, SHORTLIST * most)
        is_alone = len(requests) == 1 and jax.default_backend() == "cpu"
        articles = (self._news.vectors, self._coarse if is_long and is_alone else None, padded)
        found = _top(self._model, self._variables, *self._users(requests), *articles, count, most)
        for scores, places, clicks in zip(*map(np.asarray, found), left_out, strict=False):
            chosen = places if padded is None else padded[places]
            is_kept = (places < count) & ~np.isin(chosen, clicks, kind="sort")
            yield chosen[is_kept][:k], scores[is_kept][:k]

    @functools.cached_property
    def _coarse(self) -> Coarse:
        return coarsened(self._news.vectors)

    def _users(self, requests: Sequence[Request]) -> tuple[Any, Batch]:
        """Items, and a batch of these users in which each has one pair."""
        news, histories = self._news, [request.clicks[-self._length :] for request in requests]
        if requests[0].titles:
            history, news = self._clicked(requests[0])
            histories = [np.arange(len(history))]
        turns = [n % len(requests) for n in range(USERS_PER_CHUNK if len(requests) > 1 else 1)]
        batch = lay_out(
            np.array([requests[turn].user for turn in turns], np.int32),
            np.array([requests[turn].time for turn in turns], np.int32),
            _as_ragged([histories[turn] for turn in turns]),
            _as_ragged([np.zeros(1)] * len(turns)),
            {},
            [(0, len(turns), self._length)],
            None,
        )
        return news, batch

    def _clicked(self, request: Request) -> tuple[np.ndarray, Any]:
        """The rows of a user's latest clicks, and their encodings padded to full length."""
        count = _count(request.titles) if request.titles else 0
        history = np.append(request.clicks, _count(self._news) + np.arange(count))[-self._length :]
        rows = np.pad(history, (0, self._length - len(history)))
        if request.titles:
            return history, _joined(self._news, self._encode_few(request.titles), rows)
        return history, _gather(self._news, rows)

    def _encode(self, catalogue: Catalogue) -> Any:
        encoded = encode_catalogue(self._model, self._variables, catalogue, (0, _count(catalogue)))
        return encoded[0] if self._model.parts.personalised else encoded

    def _encode_few(self, catalogue: Catalogue) -> Any:
        """The same with rows repeated up to a power of two, since each size is compiled."""

        def repeated(table: Any) -> Any:
            return table[np.arange(power_of_two(len(table))) % len(table)]

        return self._encode(jax.tree.map(repeated, catalogue))


def one_user(
    model: Recommender,
    length: int,
    request: Request,
    history: np.ndarray,
    rows: np.ndarray,
    items: np.ndarray,
    signals: ListSignals,
) -> Batch:
    """A batch of one user, whose clicks are the first items. The candidates `rows` are `items`."""
    features = pair_features(model.parts.pair_features, _as_ragged([history]), _as_ragged([rows]))
    batch = lay_out(
        np.array([request.user], np.int32),
        np.array([request.time], np.int32),
        _as_ragged([np.arange(len(history))]),
        _as_ragged([items]),
        {name: feature.values for name, feature in features.items()} | signals.candidates,
        [(0, 1, length)],
        None,
        signals.clicks,
    )
    count = items[-1] + 1
    return batch._replace(mentions=(Mentions(np.arange(count), np.zeros(count, int)),))


def _count(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def _with_spare_rows(rows: np.ndarray) -> np.ndarray:
    return np.pad(rows, (0, -len(rows) % ROWS_PER_STEP))


def _as_ragged(rows: Sequence[np.ndarray]) -> Ragged:
    lengths = np.array([len(row) for row in rows])
    return Ragged.from_lengths(np.concatenate(rows).astype(np.int32), lengths)


_gather = jax.jit(gather)


@jax.jit
def _joined(first: Any, second: Any, rows: Array) -> Any:
    """Rows of two trees, as if one followed the other, without a copy of the whole first."""
    is_first = rows < _count(first)

    def choose(one: Array, other: Array) -> Array:
        return jnp.where(is_first.reshape(-1, *[1] * (one.ndim - 1)), one, other)

    return jax.tree.map(choose, gather(first, rows), gather(second, rows - _count(first)))


@functools.partial(jax.jit, static_argnames="model")
def _score(
    model: Recommender, variables: Any, clicks: Any, news: Any, rows: Any, batch: Batch
) -> Any:
    items = model.join([concatenate([clicks, gather(news, rows)])])
    return model.apply(variables, items, batch, method="score")


@functools.partial(jax.jit, static_argnames=("model", "k"))
def _top(
    model: Recommender,
    variables: Any,
    news: Any,
    batch: Batch,
    vectors: Array,
    coarse: Coarse | None,
    rows: Array | None,
    count: int,
    k: int,
) -> tuple[Array, Array]:
    """The best `k` of the first `count` vectors, or of those of `rows`, for the batch's users."""
    scored: Any = model.apply(variables, news, batch, method="score")
    if coarse:
        return top_products_of_one(scored.users, vectors, coarse, count, k)
    return top_products(scored.users, vectors if rows is None else vectors[rows], count, k)
