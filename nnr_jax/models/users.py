"""User encoders that pool the clicks."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.models.layers import (
    AdditiveAttention,
    Importance,
    Mask,
    Pool,
    Rows,
    SelfAttention,
    masked_mean,
)
from nnr_jax.models.parts import UserEncoder
from nnr_jax.models.transformer import Fastformer


class LateFusion(UserEncoder):
    """The mean of the clicks: its dot product with a candidate is the mean of theirs."""

    def __call__(self, clicks: Any, mask: Mask, user: Array | None) -> Rows:
        return masked_mean(clicks, mask)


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


class FastformerUser(UserEncoder):
    """Fastformer over the clicks, with positions counted from the latest; additive attention."""

    heads: int = 16
    layers: int = 1
    query_width: int = 200
    dropout: float = 0.2

    @nn.compact
    def __call__(self, clicks: Any, mask: Mask, user: Array | None) -> Rows:
        ages = mask.sum(axis=1, keepdims=True) - 1 - jnp.arange(mask.shape[1])[None]
        fastformer = Fastformer(self.heads, self.layers, self.dropout, name="fastformer")
        attention = AdditiveAttention(self.query_width, name="attention")
        return attention(fastformer(clicks, mask, ages), mask)
