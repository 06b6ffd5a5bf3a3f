"""`init`, `loss` and `step` for one replica, as pure functions."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.training.dynamic_scale import DynamicScale
from jax import Array
from jax.typing import ArrayLike

from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.training import TrainingBatch
from nnr_jax.models.build import Params, Pretrained, count_parameters, init_params
from nnr_jax.models.part import LOSSES
from nnr_jax.models.recommender import Recommender
from nnr_jax.objectives import Objective
from nnr_jax.training.auxiliary import auxiliary_loss
from nnr_jax.training.optimizer import Optimizer
from nnr_jax.training.user_rows import UserRows

INITIAL_LOSS_SCALE = 2.0**13
STATIC = {"static": True}


class Replica(NamedTuple):
    """What may differ between trainings side by side. `objective` indexes the model's."""

    seed: Any
    learning_rate: Any
    temperature: Any
    objective: Any = 0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Model:
    """All that the pure functions need beside a state, as a pytree. `Setup.model` is one.

    Attributes:
        recommender: The Flax module that scores batches.
        objectives: The losses among which a replica chooses.
        optimizer: The optimiser's settings.
        user_rows: Whether a step updates only the id vectors of its own users.
        catalogue: The training articles.
        pretrained: The weights that do not start at random.
        defaults: The config's learning rate, temperature and objective.
    """

    recommender: Recommender = dataclasses.field(metadata=STATIC)
    objectives: tuple[Objective, ...] = dataclasses.field(metadata=STATIC)
    optimizer: Optimizer = dataclasses.field(metadata=STATIC)
    user_rows: bool = dataclasses.field(metadata=STATIC)
    catalogue: Catalogue
    pretrained: Pretrained
    defaults: Replica

    def __repr__(self) -> str:
        names = " + ".join(part.class_name for part in self.recommender.parts)
        counts = count_parameters(self.recommender)
        sizes = ", ".join(f"{part} {count:,}" for part, count in counts.items())
        return f"Model({names}; parameters: {sizes})"


class State(NamedTuple):
    """One replica in training. Checkpoints store its fields by name.

    Attributes:
        replica: Its seed, learning rate, temperature and objective.
        step: How many steps it has taken.
        params: Its weights, in fp32.
        optimizer: The optimiser's state.
        loss_scale: The dynamic loss scale, in fp16.
    """

    replica: Replica
    step: Array
    params: Params
    optimizer: optax.OptState
    loss_scale: DynamicScale | None


def init(
    model: Model,
    seed: ArrayLike,
    *,
    learning_rate: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
) -> State:
    """The state from which `train` starts a seed. Its weights are `state.params`.

    The learning rate and the temperature are the config's, unless they are given.
    """
    defaults = model.defaults
    replica = Replica(
        jnp.asarray(seed, jnp.uint32),
        jnp.float32(defaults.learning_rate if learning_rate is None else learning_rate),
        jnp.float32(defaults.temperature if temperature is None else temperature),
        jnp.int32(defaults.objective),
    )
    params = init_params(model.recommender, _keys(replica)[0], model.pretrained)
    loss_scale = None
    if model.recommender.dtype == jnp.float16:
        # Arrays, as the step returns them: Python numbers would make it compile twice.
        start: dict = {"fin_steps": jnp.int32(0), "scale": jnp.float32(INITIAL_LOSS_SCALE)}
        loss_scale = DynamicScale(**start)
    moments = model.optimizer.build(replica.learning_rate).init(params)
    return State(replica, jnp.int32(0), params, moments, loss_scale)


def loss(model: Model, params: Params, batch: TrainingBatch, key: Array | None = None) -> Array:
    """A batch's loss at the config's temperature, with any auxiliary losses.

    A random `key` turns dropout on.
    """
    recommender, replica = model.recommender, model.defaults
    rngs = {} if key is None else {"dropout": key}
    variables = recommender.variables_for(params)
    scored, sown = recommender.apply(
        variables, model.catalogue, batch.batch, rngs=rngs, mutable=[LOSSES]
    )
    scores = scored.scores[batch.lists]
    labels = jnp.broadcast_to(jnp.arange(scores.shape[-1]) == 0, scores.shape)
    given = {
        "mask": jnp.broadcast_to(batch.mask[..., None], scores.shape),
        "temperature": replica.temperature,
    }
    if any(getattr(objective, "needs_vectors", False) for objective in model.objectives):
        given["user_vectors"] = scored.users.astype(jnp.float32)[batch.lists]
        given["candidate_vectors"] = scored.candidates.astype(jnp.float32)[batch.lists]
    # Objectives share one compiled step. A switch keeps the others out of this one's gradient.
    choices = [
        functools.partial(objective, labels=labels, **given) for objective in model.objectives
    ]
    main = jax.lax.switch(replica.objective, choices, scores)
    return main + auxiliary_loss(recommender, sown.get(LOSSES, {}), batch)


def step(model: Model, state: State, batch: TrainingBatch) -> tuple[State, Array]:
    """The next state, and the batch's loss. In fp16, an overflow only lowers the loss scale."""
    if model.user_rows:
        rows = UserRows.of(model.recommender, batch)
        narrow = dataclasses.replace(model, recommender=rows.recommender, user_rows=False)
        updated, value = step(narrow, rows.take(state), rows.batch)
        return rows.put(updated, state), value
    model = dataclasses.replace(model, defaults=state.replica)
    key = jax.random.fold_in(_keys(state.replica)[1], state.step)
    state = state._replace(step=state.step + 1)
    batch_loss = functools.partial(loss, model, batch=batch, key=key)
    if state.loss_scale is None:
        value, gradients = jax.value_and_grad(batch_loss)(state.params)
        return _update(model, state, value, gradients), value
    scale, finite, value, gradients = state.loss_scale.value_and_grad(batch_loss)(state.params)
    updated = _update(model, state, value, gradients)
    kept = jax.tree.map(lambda new, old: jnp.where(finite, new, old), updated, state)
    return kept._replace(loss_scale=scale), value


def _update(model: Model, state: State, value: Array, gradients: Params) -> State:
    optimizer = model.optimizer.build(state.replica.learning_rate)
    updates, moments = optimizer.update(gradients, state.optimizer, state.params, value=value)
    return state._replace(params=optax.apply_updates(state.params, updates), optimizer=moments)


def _keys(replica: Replica) -> Array:
    """A key for the weights and one for dropout. Only threefry draws the same under `vmap`."""
    return jax.random.split(jax.random.key(replica.seed, impl="threefry2x32"))
