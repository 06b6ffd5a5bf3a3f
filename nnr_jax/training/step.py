"""`init`, `loss`, `apply_gradients` and `step` for one replica, as pure functions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.training.dynamic_scale import DynamicScale
from jax import Array
from jax.typing import ArrayLike

from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.training import TrainingBatch
from nnr_jax.models.build import Params, Pretrained, count_parameters, init_params, with_weights
from nnr_jax.models.part import LOSSES
from nnr_jax.models.recommender import Recommender
from nnr_jax.objectives import Objective
from nnr_jax.training.auxiliary import auxiliary_loss
from nnr_jax.training.optimizer import Optimizer
from nnr_jax.training.precision import all_finite, first_loss_scale, next_loss_scale, scale_gradient
from nnr_jax.training.user_rows import UserRows

STATIC = {"static": True}


class Replica(NamedTuple):
    """What may differ between trainings side by side. `objective` indexes the model's."""

    seed: Any
    learning_rate: Any
    temperature: Any
    objective: Any = 0


class Start(NamedTuple):
    """Another run's weights, stacked by its `seeds`. A seed that it lacks takes the first's."""

    seeds: Any
    weights: Pretrained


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
        start: The weights of `train.init_from`.
        own_step: The function `train.step`.
        loss_scale: Within a step in fp16, what the backward pass is scaled by.
    """

    recommender: Recommender = dataclasses.field(metadata=STATIC)
    objectives: tuple[Objective, ...] = dataclasses.field(metadata=STATIC)
    optimizer: Optimizer = dataclasses.field(metadata=STATIC)
    user_rows: bool = dataclasses.field(metadata=STATIC)
    catalogue: Catalogue
    pretrained: Pretrained
    defaults: Replica
    start: Start | None = None
    own_step: Callable | None = dataclasses.field(default=None, metadata=STATIC)
    loss_scale: ArrayLike | None = None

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

    @property
    def key(self) -> Array:
        """The random key of the next step, which follows from the seed and the step's number."""
        return jax.random.fold_in(_keys(self.replica)[1], self.step)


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
    if model.start:
        own = jnp.argmax(model.start.seeds == replica.seed)
        params = with_weights(params, jax.tree.map(lambda array: array[own], model.start.weights))
    loss_scale = first_loss_scale() if model.recommender.dtype == jnp.float16 else None
    moments = model.optimizer.build(replica.learning_rate).init(params)
    return State(replica, jnp.int32(0), params, moments, loss_scale)


def loss(model: Model, params: Params, batch: TrainingBatch, key: Array | None = None) -> Array:
    """A batch's loss at the config's temperature, with any auxiliary losses.

    A random `key`, such as `state.key`, turns dropout on.
    """
    if model.loss_scale is not None:
        # Gradients are scaled only on their way through fp16, so no caller need know of it.
        params = scale_gradient(params, 1 / model.loss_scale)
    recommender = model.recommender
    rngs = {} if key is None else {"dropout": key}
    variables = recommender.variables_for(params)
    scored, sown = recommender.apply(
        variables, model.catalogue, batch.batch, rngs=rngs, mutable=[LOSSES]
    )
    vectors = {}
    if needs_vectors(model.objectives):
        vectors["user_vectors"] = scored.users.astype(jnp.float32)[batch.lists]
        vectors["candidate_vectors"] = scored.candidates.astype(jnp.float32)[batch.lists]
    scores = scored.scores[batch.lists]
    total = objective_loss(model.objectives, model.defaults, scores, batch.mask, **vectors)
    total += auxiliary_loss(recommender, sown.get(LOSSES, {}), batch)
    return total if model.loss_scale is None else scale_gradient(total, model.loss_scale)


def needs_vectors(objectives: tuple[Objective, ...]) -> bool:
    """Whether an objective reads the users' or the candidates' vectors, beside the scores."""
    return any(getattr(objective, "needs_vectors", False) for objective in objectives)


def objective_loss(
    objectives: tuple[Objective, ...], replica: Replica, scores: Array, mask: Any, **vectors: Array
) -> Array:
    """A replica's objective, on lists of a click's score and then its negatives'."""
    given = {
        "labels": jnp.broadcast_to(jnp.arange(scores.shape[-1]) == 0, scores.shape),
        "mask": jnp.broadcast_to(mask[..., None], scores.shape),
        "temperature": replica.temperature,
    }
    # Objectives share one compiled step. A switch keeps the others out of this one's gradient.
    choices = [functools.partial(objective, **given, **vectors) for objective in objectives]
    return jax.lax.switch(replica.objective, choices, scores)


def apply_gradients(
    model: Model, state: State, gradients: Params, *, loss: ArrayLike | None = None
) -> State:
    """The state after the optimiser's update. In fp16, an overflow only lowers the loss scale.

    Args:
        model: `Setup.model`, or the one that a step is given.
        state: One replica's state.
        gradients: A tree like `state.params`.
        loss: The batch's loss, for the few optimisers that read it.
    """
    state = state._replace(step=state.step + 1)
    optimizer = model.optimizer.build(state.replica.learning_rate)
    extras = {} if loss is None else {"value": loss}
    updates, moments = optimizer.update(gradients, state.optimizer, state.params, **extras)
    updated = state._replace(params=optax.apply_updates(state.params, updates), optimizer=moments)
    if state.loss_scale is None:
        return updated
    finite = all_finite(gradients)
    kept = jax.tree.map(lambda new, old: jnp.where(finite, new, old), updated, state)
    return kept._replace(loss_scale=next_loss_scale(state.loss_scale, finite))


def step(model: Model, state: State, batch: TrainingBatch) -> tuple[State, Array]:
    """The next state, and the batch's loss. If the config has a `train.step`, this takes that."""
    if model.user_rows:
        rows = UserRows.of(model.recommender, batch)
        narrow = dataclasses.replace(model, recommender=rows.recommender, user_rows=False)
        updated, value = step(narrow, rows.take(state), rows.batch)
        return rows.put(updated, state), value
    scale = state.loss_scale.scale if state.loss_scale else None
    own = dataclasses.replace(model, defaults=state.replica, loss_scale=scale, own_step=None)
    if model.own_step:
        updated, value = model.own_step(own, state, batch)
        # Dropout and checkpoints go by this count, however often that step applies gradients.
        return updated._replace(step=state.step + 1), value
    value, gradients = jax.value_and_grad(loss, argnums=1)(own, state.params, batch, state.key)
    return apply_gradients(own, state, gradients, loss=value), value


def _keys(replica: Replica) -> Array:
    """A key for the weights and one for dropout. Only threefry draws the same under `vmap`."""
    return jax.random.split(jax.random.key(replica.seed, impl="threefry2x32"))
