"""`init`, `loss` and `step` for one replica, as pure functions."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.training.dynamic_scale import DynamicScale
from jax import Array

from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.sampler import TrainingBatch
from nnr_jax.models.build import Params, Pretrained, init_params
from nnr_jax.models.recommender import Recommender
from nnr_jax.objectives import Objective
from nnr_jax.training.optimizer import Optimizer

INITIAL_LOSS_SCALE = 2.0**13


@dataclasses.dataclass(frozen=True)
class Learner:
    """What all replicas share. It is static under `jit`."""

    model: Recommender
    objective: Objective
    optimizer: Optimizer


class Replica(NamedTuple):
    """What may differ between replicas that train side by side."""

    seed: int
    learning_rate: float
    temperature: float


class State(NamedTuple):
    replica: Replica
    step: Array
    params: Params
    optimizer: optax.OptState
    loss_scale: DynamicScale | None


def init(learner: Learner, pretrained: Pretrained, replica: Replica) -> State:
    params = init_params(learner.model, _keys(replica)[0], pretrained)
    loss_scale = None
    if learner.model.dtype == jnp.float16:
        # Arrays, as the step returns them: Python numbers would make it compile twice.
        start: dict = {"fin_steps": jnp.int32(0), "scale": jnp.float32(INITIAL_LOSS_SCALE)}
        loss_scale = DynamicScale(**start)
    return State(replica, jnp.int32(0), params, learner.optimizer.build().init(params), loss_scale)


def loss(
    learner: Learner,
    params: Params,
    catalogue: Catalogue,
    batch: TrainingBatch,
    temperature: float,
    dropout_key: Array | None = None,
) -> Array:
    model = learner.model
    rngs = {} if dropout_key is None else {"dropout": dropout_key}
    flat = model.apply(model.variables_for(params), catalogue, batch.batch, rngs=rngs)
    scores = jnp.asarray(flat)[batch.lists]
    labels = jnp.broadcast_to(jnp.arange(scores.shape[-1]) == 0, scores.shape)
    mask = jnp.broadcast_to(batch.mask[..., None], scores.shape)
    return learner.objective(scores, labels, mask=mask, temperature=temperature)


def step(
    learner: Learner, catalogue: Catalogue, state: State, batch: TrainingBatch
) -> tuple[State, Array]:
    """The next state and the batch's loss. In fp16, an overflow only lowers the loss scale."""
    key = jax.random.fold_in(_keys(state.replica)[1], state.step)
    state = state._replace(step=state.step + 1)

    def batch_loss(params: Params) -> Array:
        return loss(learner, params, catalogue, batch, state.replica.temperature, key)

    if state.loss_scale is None:
        value, gradients = jax.value_and_grad(batch_loss)(state.params)
        return _update(learner, state, gradients), value
    scale, finite, value, gradients = state.loss_scale.value_and_grad(batch_loss)(state.params)
    updated = _update(learner, state, gradients)
    kept = jax.tree.map(lambda new, old: jnp.where(finite, new, old), updated, state)
    return kept._replace(loss_scale=scale), value


def _update(learner: Learner, state: State, gradients: Params) -> State:
    updates, optimizer = learner.optimizer.build().update(gradients, state.optimizer, state.params)
    updates = jax.tree.map(lambda update: state.replica.learning_rate * update, updates)
    return state._replace(params=optax.apply_updates(state.params, updates), optimizer=optimizer)


def _keys(replica: Replica) -> Array:
    """For the weights and for dropout. Only threefry draws the same bits under `vmap` as alone."""
    return jax.random.split(jax.random.key(replica.seed, impl="threefry2x32"))
