"""Makes plain functions objectives and metrics."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from nnr_jax.custom.calling import call, parameters, require_shape
from nnr_jax.custom.identity import Custom, name_of
from nnr_jax.errors import InputError

VECTORS = ("user_vectors", "candidate_vectors")


def _require_arguments(role: str, custom: Custom, required: tuple[str, ...]) -> None:
    if missing := [name for name in required if name not in parameters(custom.part)]:
        raise InputError(f"the {role} {name_of(custom)} must take `{'` and `'.join(missing)}`")


@dataclasses.dataclass(frozen=True)
class CustomObjective:
    custom: Custom

    def __post_init__(self) -> None:
        # Without the mask, padding would count in the loss.
        _require_arguments("objective", self.custom, ("mask",))

    @property
    def needs_vectors(self) -> bool:
        return not set(VECTORS).isdisjoint(parameters(self.custom.part))

    def __call__(self, scores: Array, labels: Array, **given: Any) -> Array:
        if "temperature" not in parameters(self.custom.part):
            scores = scores / given["temperature"]
        inputs = {"scores": scores, "labels": labels, **given}
        loss = call("objective", self.custom, self.custom.part, inputs)
        return require_shape("objective", self.custom, loss, (), "one number").astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class CustomMetric:
    custom: Custom

    def __post_init__(self) -> None:
        _require_arguments("metric", self.custom, ("mask",))
        scores = np.arange(48, dtype=np.float32).reshape(3, 16)
        self(scores, scores % 5 == 0, mask=scores >= 0)

    def __call__(self, scores: np.ndarray, labels: np.ndarray, *, mask: np.ndarray) -> np.ndarray:
        """Like the official metrics, it leaves out impressions with one class only."""
        inputs = {"scores": np.where(mask, scores, -np.inf), "labels": labels, "mask": mask}
        with np.errstate(divide="ignore", invalid="ignore"):
            values = call("metric", self.custom, self.custom.part, inputs)
        require_shape("metric", self.custom, values, scores.shape[:1], "a value per impression")
        return np.where(labels.any(axis=1) & (mask & ~labels).any(axis=1), values, np.nan)
