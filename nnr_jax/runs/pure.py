"""Pure functions that encode and score, for one replica. They compose with `jit` and `vmap`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nnr_jax.data.encoded import UNKNOWN
from nnr_jax.data.fields import CATEGORY_INDEX, ONE_HOT
from nnr_jax.data.signals.spec import SIGNALS
from nnr_jax.errors import InputError
from nnr_jax.models.build import Params
from nnr_jax.models.recommender import Recommender
from nnr_jax.models.whole import click_inputs
from nnr_jax.training.step import Model


def encode_news(
    model: Model, params: Params, articles: ArrayLike, *, user: Any = UNKNOWN, time: Any = None
) -> Array:
    """News vectors, of the shape `[*articles.shape, width]`.

    Args:
        model: `Setup.model`.
        params: One replica's weights.
        articles: Positions in `Setup.articles`.
        user: The reader's id in the run's vocabulary, for a personalised encoder such as NPA's.
        time: Unix seconds, for an encoder that reads the time.
    """
    rows, catalogue = jnp.asarray(articles), model.catalogue
    if model.recommender.parts.news.needs.time and time is None:
        raise InputError("this news encoder needs the `time`")
    ids, times = (
        jnp.broadcast_to(given, rows.shape).ravel() for given in (user, 0 if time is None else time)
    )

    def encode(recommender: Recommender) -> Array:
        return recommender.news_vectors(catalogue.take(rows.ravel()), catalogue.frozen, ids, times)

    return _apply(model, params, encode).reshape(*rows.shape, -1)


def encode_users(
    model: Model,
    params: Params,
    clicks: Array,
    mask: Array,
    *,
    user: Any = UNKNOWN,
    candidate: Array | None = None,
    candidate_columns: Mapping[str, Array] | None = None,
    **extras: Any,
) -> Array:
    """User vectors, of the shape `[users, width]`.

    Args:
        model: `Setup.model`.
        params: One replica's weights.
        clicks: News vectors, `[users, length, width]`, oldest first and then padding.
        mask: Which of the clicks are real.
        user: Each user's id in the run's vocabulary, for NPA and LSTUR.
        candidate: A news vector for each user, for DKN, CAUM and MINER.
        candidate_columns: The candidates' numeric columns, for an encoder that reads them.
        **extras: The `time` and the clicks' numeric columns or signals, for an encoder that reads
            them.
    """
    needs, extras = model.recommender.parts.user.needs, _with_category_index(extras)
    columns = dict.fromkeys((*needs.columns, *model.recommender.parts.click_signals))
    if absent := [name for name in columns if name not in extras]:
        raise InputError(f"this user encoder needs the clicks' {absent[0]!r}, as a keyword")
    if needs.candidate and candidate is None:
        raise InputError("this user encoder needs a `candidate` vector for each user")

    def encode(recommender: Recommender) -> Array:
        encoder = recommender.user_encoder
        vectors = recommender.user_vectors(jnp.broadcast_to(user, len(mask)))
        per_click = {"clicks": clicks, **{name: extras[name] for name in columns}}
        inputs = extras | click_inputs(encoder, jnp.asarray(mask), per_click)
        inputs |= {"user": vectors.get(needs.user), "candidate": candidate}
        inputs["candidate_columns"] = _with_category_index(candidate_columns or {})
        return encoder.run("__call__", inputs)

    return _apply(model, params, encode)


def score(model: Model, params: Params, users: Array, candidates: Array, **extras: Any) -> Array:
    """An fp32 score for each pair of a user vector and a news vector.

    Args:
        model: `Setup.model`.
        params: One replica's weights.
        users: User vectors, `[..., width]`.
        candidates: News vectors, whose leading axes broadcast with those of `users`.
        **extras: Any other input that the scorer names, with a row for each pair. A model with
            signals takes `signals` and its context columns, and its head `category_index`.
    """
    parts = model.recommender.parts
    needed = [SIGNALS, *parts.signals.context] if parts.signals else []
    if absent := {*needed, *([CATEGORY_INDEX] if parts.head else [])} - extras.keys():
        raise InputError(f"this model needs the pairs' {min(absent)!r}, as a keyword")
    features = {name: extras[name] for name in needed}
    shape = jnp.broadcast_shapes(users.shape, candidates.shape)
    user, candidate = (
        jnp.broadcast_to(vectors, shape).reshape(-1, shape[-1]) for vectors in (users, candidates)
    )

    def rate(recommender: Recommender) -> Array:
        inputs = extras | recommender.by_name(features) | {"user": user, "candidate": candidate}
        scores = recommender.scorer.run("__call__", inputs)
        return recommender.with_signals(scores, features, extras.get(CATEGORY_INDEX))

    return _apply(model, params, rate).reshape(shape[:-1])


def _with_category_index(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Categories may be given one-hot. A row of zeros is an unknown one."""
    if (one_hot := columns.get(ONE_HOT)) is None:
        return dict(columns)
    index = jnp.where(one_hot.any(axis=-1), one_hot.argmax(axis=-1), -1)
    return {CATEGORY_INDEX: index[..., None], **columns}


def _apply(model: Model, params: Params, method: Callable[[Recommender], Array]) -> Any:
    return model.recommender.apply(model.recommender.variables_for(params), method=method)
