"""MINER. Li et al., "MINER: Multi-Interest Matching Network for News Recommendation", 2022."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.models.attention import Pool, masked_softmax
from nnr_jax.models.base import UserEncoder
from nnr_jax.models.layers import Dense, Dropout, Mask, Rows, gelu, unit
from nnr_jax.models.nrms import NrmsNewsEncoder
from nnr_jax.models.part import LOSSES
from nnr_jax.models.recipe import Recipe

# The paper reads titles with BERT, which the setting `language_model.name` adds.
MinerNewsEncoder = NrmsNewsEncoder


class MinerUserEncoder(UserEncoder):
    """Several interests by poly attention, which favours clicks of the candidate's category.

    It returns the interests' weighted sum, so a dot product gives the weighted sum of their scores.
    An auxiliary loss keeps the interests apart.
    """

    interests: int = 32
    query_width: int = 200
    category_width: int = 100
    disagreement_weight: float = 0.1
    dropout: float = 0.0
    category_count: int = 0

    def setup(self) -> None:
        self.drop = Dropout(self.dropout)
        self.hidden = Dense(self.query_width, use_bias=False)
        self.codes = Dense(self.interests, use_bias=False)
        self.target = Dense(self.width, use_bias=False)
        self.pool = Pool()

    def per_click(self, clicks: Array) -> Any:
        clicks = self.drop(clicks)
        # `target` is linear, so it runs on the clicks and not on each pair's interests.
        return clicks, self.target(clicks), self.codes(jnp.tanh(self.hidden(clicks)))

    def per_user(self, clicks: Any, mask: Mask, category_index: Array) -> Any:
        return *clicks, mask, category_index[..., 0]

    def per_pair(self, state: Any, candidate: Rows, candidate_columns: Mapping[str, Array]) -> Rows:
        clicks, targets, logits, mask, categories = state
        likeness = self.likeness(categories, candidate_columns["category_index"][:, 0])
        logits = logits.swapaxes(1, 2) + likeness.astype(logits.dtype)[:, None]
        poly = masked_softmax(logits, mask[:, None])
        # The squared length of their mean direction is the mean cosine of all pairs of interests.
        agreement = (unit(poly @ clicks).mean(axis=1) ** 2).sum(axis=-1)
        self.sow(LOSSES, "disagreement", self.disagreement_weight * agreement)

        fit = (gelu(poly @ targets) * candidate[:, None]).sum(axis=-1)
        shares = masked_softmax(fit, jnp.ones(fit.shape, bool))
        return self.pool.by_weights(clicks, jnp.einsum("pk,pkl->pl", shares, poly))

    @nn.compact
    def likeness(self, clicked: Array, candidate: Array) -> Array:
        """λ cos(the click's category, the candidate's), and 0 for an unknown category."""
        shape = (self.category_count, self.category_width)
        table = unit(self.param("categories", nn.initializers.normal(0.1), shape))
        weight = self.param("category_weight", nn.initializers.ones, ())
        cosines = jnp.take_along_axis(table[candidate] @ table.T, clicked, axis=1)
        return weight * jnp.where((clicked >= 0) & (candidate[:, None] >= 0), cosines, 0)


MINER = Recipe("miner", "MINER", MinerNewsEncoder(), MinerUserEncoder())
