"""Makes plain functions objectives, metrics, steps and sources of negatives."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nnr_jax.errors import InputError
from nnr_jax.models.calling import arguments_of, naming_errors, require_shape
from nnr_jax.models.hashing import CustomPart, name_of
from nnr_jax.training.step import Model, State

VECTORS = ("user_vectors", "candidate_vectors")


@dataclasses.dataclass(frozen=True)
class CustomObjective:
    """A user's function, with the signature of the shipped objectives."""

    custom: CustomPart

    def __post_init__(self) -> None:
        _require_mask("objective", self.custom)

    @property
    def needs_vectors(self) -> bool:
        return not set(VECTORS).isdisjoint(arguments_of(self.custom.part))

    def __call__(self, scores: Array, labels: Array, **given: Any) -> Array:
        if "temperature" not in arguments_of(self.custom.part):
            scores = scores / given["temperature"]
        inputs = {"scores": scores, "labels": labels, **given}
        return _call("objective", self.custom, inputs, (), "one number").astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class CustomMetric:
    """A user's function, with the signature of the shipped metrics. It is tried out at once."""

    custom: CustomPart

    def __post_init__(self) -> None:
        _require_mask("metric", self.custom)
        scores = np.arange(48, dtype=np.float32).reshape(3, 16)
        self(scores, scores % 5 == 0, mask=scores >= 0)

    def __call__(self, scores: np.ndarray, labels: np.ndarray, *, mask: np.ndarray) -> np.ndarray:
        """Like the official metrics, it leaves out impressions with one class only."""
        inputs = {"scores": np.where(mask, scores, -np.inf), "labels": labels, "mask": mask}
        with np.errstate(divide="ignore", invalid="ignore"):
            values = _call(
                "metric", self.custom, inputs, scores.shape[:1], "a value per impression"
            )
        return np.where(labels.any(axis=1) & (mask & ~labels).any(axis=1), values, np.nan)


@dataclasses.dataclass(frozen=True)
class CustomStep:
    """A user's function in place of `step`."""

    custom: CustomPart

    def __call__(self, model: Model, state: State, batch: Any) -> tuple[State, Array]:
        description = f"the step {name_of(self.custom)}"
        with naming_errors(description, {"its first parameters": state.params}):
            result = self.custom.part(model, state, batch)
        if not (type(result) is tuple and len(result) == 2 and isinstance(result[0], State)):
            raise InputError(f"{description} must return the next state and the loss")
        if _layout(result[0]) != _layout(state):
            raise InputError(f"{description} must keep the state's fields, shapes and dtypes")
        loss = require_shape(description, result[1], (), "the loss as one number")
        return result[0], loss.astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class CustomNegatives:
    """A user's function that proposes a negative for each click that it is given."""

    custom: CustomPart

    def __call__(self, **offered: Any) -> np.ndarray:
        shape, total = offered["clicked"].shape, len(offered["articles"])
        role, meaning = "source of negatives", "a row of `articles` for each click"
        rows = np.asarray(_call(role, self.custom, offered, shape, meaning))
        if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= total:
            raise InputError(
                f"the {role} {name_of(self.custom)} must return {meaning}: "
                f"whole numbers from 0 to {total - 1}"
            )
        return rows


def _layout(state: State) -> list:
    leaves = jax.tree.leaves_with_path(state)
    return [(path, jnp.shape(leaf), jnp.result_type(leaf)) for path, leaf in leaves]


def _require_mask(role: str, custom: CustomPart) -> None:
    """Without the mask, padding would count."""
    if "mask" not in arguments_of(custom.part):
        raise InputError(f"the {role} {name_of(custom)} must take `mask`")


def _call(
    role: str, custom: CustomPart, offered: Mapping[str, Any], shape: tuple, meaning: str
) -> Any:
    description = f"the {role} {name_of(custom)}"
    inputs = {name: offered[name] for name in arguments_of(custom.part) if name in offered}
    with naming_errors(description, inputs):
        result = custom.part(**inputs)
    return require_shape(description, result, shape, meaning)
