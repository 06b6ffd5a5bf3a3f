"""Losses that parts sow beside the objective: a value for each of their rows."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from nnr_jax.batching.training import TrainingBatch
from nnr_jax.errors import InputError
from nnr_jax.models.recommender import Recommender


def auxiliary_loss(model: Recommender, sown: Mapping[str, Any], batch: TrainingBatch) -> Array:
    """The sum of each loss's mean over the batch's mentions, users or pairs, without padding."""
    total, uses = jnp.float32(0), _uses(model, batch)
    for path, groups in jax.tree.leaves_with_path(sown, lambda node: isinstance(node, tuple)):
        weights = uses[path[0].key]
        if list(map(jnp.shape, groups)) != list(map(jnp.shape, weights)):
            raise InputError(
                f"the {path[0].key.replace('_', ' ')}'s loss {path[-1].key!r} must be sown once, "
                f"with a value for each row: here {weights[0].shape}, not {jnp.shape(groups[0])}"
            )
        values, counts = jnp.concatenate(groups, dtype=jnp.float32), jnp.concatenate(weights)
        total += jnp.where(counts > 0, counts * values, 0).sum() / jnp.maximum(counts.sum(), 1)
    return total


def _uses(model: Recommender, batch: TrainingBatch) -> dict[str, list[Array]]:
    """For each part, group by group: how often the real impressions use each of its rows."""
    laid = batch.batch

    def count(sizes: list[int], rows: list[Any], weights: list[Any]) -> list[Array]:
        counts = jnp.zeros(sum(sizes))
        for own, weight in zip(rows, weights, strict=True):
            counts = counts.at[own].add(jnp.float32(weight))
        return list(jax.lax.split(counts, sizes))

    pairs = count(
        [len(group.users) for group in laid.pairs], [batch.lists], [batch.mask[..., None]]
    )
    users = [
        jnp.zeros(len(group.ids)).at[own.users].max(real)
        for group, own, real in zip(laid.users, laid.pairs, pairs, strict=True)
    ]
    item_groups = (
        [group.users for group in laid.mentions] if model.parts.personalised else laid.articles
    )
    items = count(
        list(map(len, item_groups)),
        [*(group.clicks for group in laid.users), *(group.candidates for group in laid.pairs)],
        [*(group.mask for group in laid.users), *pairs],
    )
    return {
        "news_encoder": items,
        "user_encoder": pairs if model.parts.user.needs.candidate else users,
        "scorer": pairs,
    }
