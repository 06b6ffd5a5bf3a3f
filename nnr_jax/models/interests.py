"""MINER: several interest vectors for a user, weighed by the candidate."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.data.fields import ONE_HOT
from nnr_jax.errors import InputError
from nnr_jax.models.layers import Dense, Mask, Pool, Rows, gelu, masked_softmax, unit
from nnr_jax.models.parts import LOSSES, Needs, UserEncoder


class MultiInterestUser(UserEncoder):
    """Poly attention over the clicks, which favours those of a category like the candidate's.

    It returns the interests' weighted sum, so a dot product gives the weighted sum of their scores.
    """

    interests: int = 32
    query_width: int = 200
    category_width: int = 100
    disagreement_weight: float = 0.1

    @property
    def needs(self) -> Needs:
        return Needs(candidate=True, columns=(ONE_HOT,))

    def setup(self) -> None:
        self.hidden = Dense(self.query_width, use_bias=False)
        self.codes = Dense(self.interests, use_bias=False)
        self.target = Dense(self.width, use_bias=False)
        self.pool = Pool()

    def per_click(self, news: Rows) -> Any:
        # `target` is linear, so it runs on the clicks and not on each pair's interests.
        return news, self.target(news), self.codes(jnp.tanh(self.hidden(news)))

    def __call__(self, clicks: Any, mask: Mask, user: Any, **columns: Array) -> Any:
        return *clicks, mask, columns[ONE_HOT]

    def attend(self, state: Any, candidate: Rows, **columns: Array) -> Rows:
        if ONE_HOT not in columns:
            raise InputError(f"MINER needs {ONE_HOT!r} among the candidate's columns")
        clicks, targets, logits, mask, categories = state
        likeness = self.likeness(categories, columns[ONE_HOT]).astype(logits.dtype)
        poly = masked_softmax(logits.swapaxes(1, 2) + likeness[:, None], mask[:, None])
        # The squared length of their mean direction is the mean cosine of all pairs of interests.
        agreement = (unit(poly @ clicks).mean(axis=1) ** 2).sum(axis=-1)
        self.sow(LOSSES, "disagreement", self.disagreement_weight * agreement)

        fit = (gelu(poly @ targets) * candidate[:, None]).sum(axis=-1)
        shares = masked_softmax(fit, jnp.ones(fit.shape, bool))
        return self.pool.by_weights(clicks, jnp.einsum("pk,pkl->pl", shares, poly))

    @nn.compact
    def likeness(self, clicked: Array, candidate: Array) -> Array:
        """λ cos(the click's category, the candidate's), and 0 for an unknown category."""
        shape = (candidate.shape[-1], self.category_width)
        table = unit(self.param("categories", nn.initializers.normal(0.1), shape))
        weight = self.param("category_weight", nn.initializers.ones, ())
        return weight * jnp.einsum("plc,pc->pl", clicked, candidate @ (table @ table.T))
