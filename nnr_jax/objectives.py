"""Training losses.

Each takes arrays of the shape `[impressions, clicks, candidates]`: for every click of an
impression, the click itself and the negatives drawn for it. `mask` marks the real entries.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

Scores = Float[Array, "impressions clicks candidates"]
Marks = Bool[Array, "impressions clicks candidates"]
Loss = Float[Array, ""]
Objective = Callable[..., Array]


def cross_entropy(
    scores: Scores, labels: Marks, *, mask: Marks, temperature: ArrayLike = 1
) -> Loss:
    """-log softmax(s / τ) of each click among its own negatives, averaged over all clicks."""
    surprise = _surprise(scores, mask, temperature, axis=2)
    return _mean(surprise, labels & mask)


def supervised_contrastive(
    scores: Scores, labels: Marks, *, mask: Marks, temperature: ArrayLike = 1
) -> Loss:
    """-log softmax(s / τ) of each click among all of its impression's candidates.

    Averaged over the impression's clicks, then over impressions (Khosla et al., 2020, with the user
    as the anchor).
    """
    clicks = labels & mask
    surprise = _surprise(scores, mask, temperature, axis=(1, 2))
    return _mean(_mean(surprise, clicks, axis=(1, 2)), clicks.any(axis=(1, 2)))


def _surprise(
    scores: Scores, mask: Marks, temperature: ArrayLike, axis: int | tuple[int, ...]
) -> Scores:
    logits = jnp.where(mask, scores.astype(jnp.float32) / temperature, -1e30)
    return -jax.nn.log_softmax(logits, axis=axis)


def _mean(values: Array, mask: Array, axis: tuple[int, ...] | None = None) -> Array:
    return jnp.where(mask, values, 0).sum(axis) / jnp.maximum(mask.sum(axis), 1)


OBJECTIVES: dict[str, Objective] = {"ce": cross_entropy, "scl": supervised_contrastive}
