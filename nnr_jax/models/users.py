"""User encoders that pool the clicks."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from nnr_jax.models.layers import AdditiveAttention, Importance, Mask, Pool, Rows, SelfAttention
from nnr_jax.models.parts import UserEncoder


class LateFusion(UserEncoder):
    """The mean of the clicks: its dot product with a candidate is the mean of theirs."""

    def __call__(self, clicks: Any, mask: Mask, user: Array | None) -> Rows:
        total = jnp.where(mask[..., None], clicks, 0).sum(axis=1, dtype=jnp.float32)
        return total / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)


class AttentionUser(UserEncoder):
    """NAML: additive attention over the clicks."""

    query_width: int = 200

    def setup(self) -> None:
        self.importance = Importance(self.query_width)
        self.pool = Pool()

    def per_click(self, news: Rows) -> tuple[Array, Array]:
        return news, self.importance(news)

    def __call__(self, clicks: Any, mask: Mask, user: Array | None) -> Rows:
        vectors, logits = clicks
        return self.pool(vectors, logits, mask)


class SelfAttentionUser(UserEncoder):
    """NRMS: self-attention over the clicks, then additive attention."""

    heads: int = 15
    query_width: int = 200

    def setup(self) -> None:
        self.self_attention = SelfAttention(self.width, self.heads)
        self.attention = AdditiveAttention(self.query_width)

    def per_click(self, news: Rows) -> Any:
        return self.self_attention.project(news)

    def __call__(self, clicks: Any, mask: Mask, user: Array | None) -> Rows:
        return self.attention(self.self_attention.attend(clicks, mask), mask)
