"""Pure functions over pytrees, for one replica. They compose with `jit`, `grad` and `vmap`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.sampler import TrainingBatch
from nnr_jax.data.tables import UNKNOWN
from nnr_jax.errors import InputError
from nnr_jax.models.build import Params, Pretrained, count_parameters
from nnr_jax.models.recommender import Recommender
from nnr_jax.training import step as training
from nnr_jax.training.step import Learner, Replica, State


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Model:
    """A pytree of the training articles and the pretrained vectors. Its structure is static."""

    learner: Learner = dataclasses.field(metadata={"static": True})
    catalogue: Catalogue
    pretrained: Pretrained
    defaults: Replica

    def __repr__(self) -> str:
        model = self.learner.model
        parts = (model.news_encoder, model.user_encoder, model.scorer)
        names = [getattr(it, "custom", type(it).__name__).partition("#")[0] for it in parts]
        sizes = ", ".join(f"{part} {count:,}" for part, count in count_parameters(model).items())
        return f"Model({' + '.join(names)}; parameters: {sizes})"


def init(
    model: Model,
    seed: ArrayLike,
    *,
    learning_rate: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
) -> State:
    """The state from which `train` starts this seed. Its weights are `state.params`."""
    replica = Replica(
        jnp.asarray(seed, jnp.uint32),
        jnp.float32(model.defaults.learning_rate if learning_rate is None else learning_rate),
        jnp.float32(model.defaults.temperature if temperature is None else temperature),
        jnp.int32(model.defaults.objective),
    )
    return training.init(model.learner, model.pretrained, replica)


def loss(model: Model, params: Params, batch: TrainingBatch, key: Array | None = None) -> Array:
    """At the config's temperature. A random key turns dropout on."""
    return training.loss(model.learner, params, model.catalogue, batch, model.defaults, key)


def step(model: Model, state: State, batch: TrainingBatch) -> tuple[State, Array]:
    """The next state, and the batch's loss."""
    return training.step(model.learner, model.catalogue, state, batch)


def encode_news(
    model: Model, params: Params, articles: ArrayLike, *, user: Any = UNKNOWN, time: Any = None
) -> Array:
    """A vector for each position in `Setup.articles`. Only NPA's depends on the `user` id."""
    rows = jnp.asarray(articles)

    def encode(parts: Recommender) -> Array:
        encoded = parts.encode_news(model.catalogue.take(rows.ravel()), model.catalogue.frozen)
        if parts.personalised:
            if parts.news_encoder.needs.time and time is None:
                raise InputError("this news encoder needs the `time`")
            ids, times = (
                jnp.broadcast_to(it, rows.shape).ravel()
                for it in (user, 0 if time is None else time)
            )
            encoded = parts.personalize(encoded, parts.readers(parts.user_vectors(ids), times))
        return encoded.vectors.reshape(*rows.shape, -1)

    return _apply(model, params, encode)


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
    """`[users, width]` from click vectors `[users, clicks, width]`, oldest first and then padding.

    DKN, CAUM and MINER also take each user's `candidate` vector. `extras` are the time and the
    clicks' columns, for an encoder that reads them. MINER reads the candidate's columns too.
    """

    def encode(parts: Recommender) -> Array:
        encoder = parts.user_encoder
        if absent := [name for name in encoder.needs.columns if name not in extras]:
            raise InputError(f"this user encoder needs the clicks' {absent[0]!r}, as a keyword")
        each = encoder.per_click(clicks.reshape(-1, clicks.shape[-1]))
        each = jax.tree.map(lambda array: array.reshape(*mask.shape, *array.shape[1:]), each)
        vectors = parts.user_vectors(jnp.broadcast_to(user, len(mask)))
        encoded = encoder(each, jnp.asarray(mask), vectors.get(encoder.needs.user), **extras)
        if not encoder.needs.candidate:
            return encoded
        if candidate is None:
            raise InputError("this user encoder needs a `candidate` vector for each user")
        return encoder.attend(encoded, encoder.per_candidate(candidate), **candidate_columns or {})

    return _apply(model, params, encode)


def score(model: Model, params: Params, users: Array, candidates: Array, **extras: Any) -> Array:
    """An fp32 score for each pair of vectors. Their leading axes broadcast."""
    shape = jnp.broadcast_shapes(users.shape, candidates.shape)
    users, candidates = (
        jnp.broadcast_to(it, shape).reshape(-1, shape[-1]) for it in (users, candidates)
    )

    def rate(parts: Recommender) -> Array:
        return parts.scorer(users, parts.scorer.per_candidate(candidates), **extras)

    return _apply(model, params, rate).astype(jnp.float32).reshape(shape[:-1])


def _apply(model: Model, params: Params, method: Any) -> Any:
    recommender = model.learner.model
    return recommender.apply(recommender.variables_for(params), method=method)
