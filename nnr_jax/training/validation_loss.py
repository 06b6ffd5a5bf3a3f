"""The training objective, measured on the scores of a validation log."""

import functools

import jax
import numpy as np
from jax import Array

from nnr_jax.batching.negatives import NonClicks
from nnr_jax.batching.shapes import power_of_two
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import Impressions
from nnr_jax.objectives import Objective
from nnr_jax.training.step import Replica, objective_loss

IMPRESSIONS_PER_CHUNK = 4096


class ValidationLoss:
    """Sets each click against `negatives` of its impression's non-clicks, always the same ones."""

    def __init__(
        self, impressions: Impressions, objectives: tuple[Objective, ...], negatives: int
    ) -> None:
        labels, rows = impressions.labels, np.flatnonzero(impressions.has_both_classes())
        positions = labels.with_values(np.arange(len(labels.values)))
        clicked = positions.where(labels.values).take(rows)
        drawn = NonClicks(positions, labels, negatives).draw(
            rows, clicked, np.random.default_rng(0)
        )
        self._lists = clicked.with_values(np.column_stack([clicked.values, drawn]))
        self._objectives = objectives

    def measure(self, scores: Ragged, replica: Replica) -> float:
        """The loss at a replica's objective and temperature, without auxiliary losses."""
        losses, weights = [], []
        size = min(len(self._lists), IMPRESSIONS_PER_CHUNK)
        for start in range(0, len(self._lists), size):
            chunk = self._lists.between(start, start + size)
            most = power_of_two(chunk.lengths.max())
            mask = np.pad(chunk.mask(most), ((0, size - len(chunk)), (0, 0)))
            listed = np.zeros((*mask.shape, chunk.values.shape[1]), np.float32)
            listed[mask] = scores.values[chunk.values]
            losses.append(_loss(self._objectives, replica._replace(seed=0), listed, mask))
            weights.append(len(chunk))
        return float(np.average(losses, weights=weights))


@functools.partial(jax.jit, static_argnames="objectives")
def _loss(objectives: tuple[Objective, ...], replica: Replica, scores: Array, mask: Array) -> Array:
    return objective_loss(objectives, replica, scores, mask)
