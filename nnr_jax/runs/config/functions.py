"""Makes plain functions objectives and metrics."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnr_jax.errors import InputError
from nnr_jax.models.calling import arguments_of, naming_errors, require_shape
from nnr_jax.models.hashing import CustomPart, name_of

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
