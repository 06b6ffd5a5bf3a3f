"""Training losses.

Each takes arrays of the shape `[impressions, clicks, candidates]`: for every click of an
impression, the click itself and the negatives drawn for it. `mask` marks the real entries.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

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
    nll = _nll(scores, mask, temperature, axis=2)
    return _mean(nll, labels & mask)


def supervised_contrastive(
    scores: Scores, labels: Marks, *, mask: Marks, temperature: ArrayLike = 1
) -> Loss:
    """-log softmax(s / τ) of each click among all of its impression's candidates.

    Averaged over the impression's clicks, then over impressions (Khosla et al., 2020, with the user
    as the anchor).
    """
    clicks = labels & mask
    nll = _nll(scores, mask, temperature, axis=(1, 2))
    return _mean(_mean(nll, clicks, axis=(1, 2)), clicks.any(axis=(1, 2)))


@dataclasses.dataclass(frozen=True)
class Mix:
    """(1 - w) `cross_entropy` at a temperature of 1, plus w `supervised_contrastive` at τ."""

    scl_weight: float = 0.5

    def __call__(
        self, scores: Scores, labels: Marks, *, mask: Marks, temperature: ArrayLike = 1
    ) -> Loss:
        plain = cross_entropy(scores, labels, mask=mask)
        contrastive = supervised_contrastive(scores, labels, mask=mask, temperature=temperature)
        return (1 - self.scl_weight) * plain + self.scl_weight * contrastive


def binary_cross_entropy(
    scores: Scores, labels: Marks, *, mask: Marks, temperature: ArrayLike = 1
) -> Loss:
    """-log sigmoid(s / τ) of a click and -log sigmoid(-s / τ) of a negative, averaged over both."""
    logits = _logits(scores, mask, temperature, padding=0.0)
    return _mean(-jax.nn.log_sigmoid(jnp.where(labels, logits, -logits)), mask)


def pairwise_ranking(
    scores: Scores, labels: Marks, *, mask: Marks, temperature: ArrayLike = 1
) -> Loss:
    """BPR: -log sigmoid((s⁺ - s⁻) / τ), averaged over each click's pairs with its own negatives."""
    logits = _logits(scores, mask, temperature, padding=0.0)
    clicked = jnp.where(labels, logits, 0).sum(axis=2, keepdims=True)
    return _mean(-jax.nn.log_sigmoid(clicked - logits), ~labels & mask)


def _logits(scores: Scores, mask: Marks, temperature: ArrayLike, padding: float) -> Scores:
    return jnp.where(mask, scores.astype(jnp.float32) / temperature, padding)


def _nll(
    scores: Scores, mask: Marks, temperature: ArrayLike, axis: int | tuple[int, ...]
) -> Scores:
    """Each candidate's negative log-likelihood under a softmax over these axes."""
    return -jax.nn.log_softmax(_logits(scores, mask, temperature, padding=-1e30), axis=axis)


def _mean(values: Array, mask: Array, axis: tuple[int, ...] | None = None) -> Array:
    return jnp.where(mask, values, 0).sum(axis) / jnp.maximum(mask.sum(axis), 1)


OBJECTIVES: dict[str, Objective] = {
    "ce": cross_entropy,
    "scl": supervised_contrastive,
    "mix": Mix(),
    "bce": binary_cross_entropy,
    "bpr": pairwise_ranking,
}
# These need a temperature well below 1.
CONTRASTIVE = ("scl", "mix")
# The validation loss, which is measured if a run selects by it.
LOSS = "loss"


def merit(metric: str | None, values: Any) -> Any:
    """A metric's values, turned so that higher is better."""
    return -values if metric == LOSS else values
