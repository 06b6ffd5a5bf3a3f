"""`init`, `loss` and `step` for one replica, as pure functions."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.training.dynamic_scale import DynamicScale
from jax import Array

from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.sampler import TrainingBatch
from nnr_jax.models.build import Params, Pretrained, init_params
from nnr_jax.models.parts import LOSSES
from nnr_jax.models.recommender import Recommender
from nnr_jax.objectives import Objective
from nnr_jax.training.auxiliary import auxiliary_loss
from nnr_jax.training.optimizer import Optimizer
from nnr_jax.training.rows import UserRows

INITIAL_LOSS_SCALE = 2.0**13


@dataclasses.dataclass(frozen=True)
class Learner:
    """What all replicas share. It is static under `jit`."""

    model: Recommender
    objectives: tuple[Objective, ...]
    optimizer: Optimizer
    user_rows: bool = False


class Replica(NamedTuple):
    """What may differ between replicas side by side. `objective` indexes the learner's."""

    seed: Any
    learning_rate: Any
    temperature: Any
    objective: Any = 0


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
    moments = learner.optimizer.build(replica.learning_rate).init(params)
    return State(replica, jnp.int32(0), params, moments, loss_scale)


def loss(
    learner: Learner,
    params: Params,
    catalogue: Catalogue,
    batch: TrainingBatch,
    replica: Replica,
    dropout_key: Array | None = None,
) -> Array:
    model = learner.model
    rngs = {} if dropout_key is None else {"dropout": dropout_key}
    variables = model.variables_for(params)
    scored, sown = model.apply(variables, catalogue, batch.batch, rngs=rngs, mutable=[LOSSES])
    scores = scored.scores[batch.lists]
    labels = jnp.broadcast_to(jnp.arange(scores.shape[-1]) == 0, scores.shape)
    given = {"mask": jnp.broadcast_to(batch.mask[..., None], scores.shape)}
    if any(getattr(objective, "needs_vectors", False) for objective in learner.objectives):
        given["user_vectors"] = scored.users.astype(jnp.float32)[batch.lists]
        given["candidate_vectors"] = scored.candidates.astype(jnp.float32)[batch.lists]
    # A loss costs next to nothing, and computing each lets objectives share one compiled step.
    losses = [
        it(scores, labels, temperature=replica.temperature, **given) for it in learner.objectives
    ]
    return jnp.stack(losses)[replica.objective] + auxiliary_loss(model, sown.get(LOSSES, {}), batch)


def step(
    learner: Learner, catalogue: Catalogue, state: State, batch: TrainingBatch
) -> tuple[State, Array]:
    """The next state and the batch's loss. In fp16, an overflow only lowers the loss scale."""
    if learner.user_rows:
        rows = UserRows.of(learner.model, batch)
        narrow = dataclasses.replace(learner, model=rows.model, user_rows=False)
        updated, value = step(narrow, catalogue, rows.take(state), rows.batch)
        return rows.put(updated, state), value
    key = jax.random.fold_in(_keys(state.replica)[1], state.step)
    state = state._replace(step=state.step + 1)

    def batch_loss(params: Params) -> Array:
        return loss(learner, params, catalogue, batch, state.replica, key)

    if state.loss_scale is None:
        value, gradients = jax.value_and_grad(batch_loss)(state.params)
        return _update(learner, state, value, gradients), value
    scale, finite, value, gradients = state.loss_scale.value_and_grad(batch_loss)(state.params)
    updated = _update(learner, state, value, gradients)
    kept = jax.tree.map(lambda new, old: jnp.where(finite, new, old), updated, state)
    return kept._replace(loss_scale=scale), value


def _update(learner: Learner, state: State, value: Array, gradients: Params) -> State:
    optimizer = learner.optimizer.build(state.replica.learning_rate)
    updates, moments = optimizer.update(gradients, state.optimizer, state.params, value=value)
    return state._replace(params=optax.apply_updates(state.params, updates), optimizer=moments)


def _keys(replica: Replica) -> Array:
    """For the weights and for dropout. Only threefry draws the same bits under `vmap` as alone."""
    return jax.random.split(jax.random.key(replica.seed, impl="threefry2x32"))
