"""User encoders whose vector depends on the candidate.

A linear layer over (candidate, click) is the sum of a half for each. The halves run once per
article, and only what follows a non-linearity runs once per pair.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from nnr_jax.models.layers import (
    Affine,
    Convolution,
    Dense,
    Dropout,
    Importance,
    Mask,
    Pool,
    Rows,
    SelfAttention,
)
from nnr_jax.models.parts import Needs, UserEncoder
from nnr_jax.models.scorers import PairNetwork


class CandidateAttentionUser(UserEncoder):
    """DKN: attention over the clicks, by a small network of (candidate, click)."""

    hidden_width: int = 16

    @property
    def needs(self) -> Needs:
        return Needs(candidate=True)

    def setup(self) -> None:
        self.network = PairNetwork(self.hidden_width)
        self.pool = Pool()

    def per_click(self, news: Rows) -> Any:
        return news, self.network.other_half(news)

    def per_candidate(self, news: Rows) -> Array:
        return self.network.per_candidate(news)

    def __call__(self, clicks: Any, mask: Mask, user: Any) -> Any:
        return *clicks, mask

    def attend(self, state: Any, candidate: Array, **columns: Array) -> Rows:
        clicks, halves, mask = state
        logits = self.network.finish(halves + candidate[:, None], self.width)
        return self.pool(clicks, logits.astype(clicks.dtype), mask)


class CandidateContextUser(UserEncoder):
    """CAUM: a CNN and self-attention over the clicks, then attention, each seeing the candidate."""

    heads: int = 20
    query_width: int = 256
    dropout: float = 0.2

    @property
    def needs(self) -> Needs:
        return Needs(candidate=True)

    def setup(self) -> None:
        self.drop = Dropout(self.dropout)
        self.cnn = Convolution(self.width, window=3)
        self.cnn_candidate = Dense(self.width, use_bias=False)
        self.mix_click = Dense(self.width)
        self.mix_candidate = Dense(self.width, use_bias=False)
        self.self_attention = SelfAttention(self.width, self.heads, input_bias=False)
        self.join = Affine(2 * self.width, self.width)
        self.hidden_click = Dense(self.width, use_bias=False)
        self.hidden_candidate = Dense(self.width)
        self.importance = Importance(self.query_width)
        self.pool = Pool()

    def per_click(self, news: Rows) -> Any:
        click = self.drop(news)
        return self.cnn.project(click), self.self_attention.project(self.mix_click(click))

    def per_candidate(self, news: Rows) -> Any:
        candidate = self.drop(news)
        # The candidate's half of the keys is the same for every click, and cancels in the softmax.
        query, _, value = self.self_attention.project(self.mix_candidate(candidate))
        return self.cnn_candidate(candidate), query, value, self.hidden_candidate(candidate)

    def __call__(self, clicks: Any, mask: Mask, user: Any) -> Any:
        taps, projected = clicks
        return self.cnn.combine(taps, mask), projected, mask

    def attend(self, state: Any, candidate: Any, **columns: Array) -> Rows:
        local, (query, key, value), mask = state
        local_half, query_half, value_half, hidden_half = (half[:, None] for half in candidate)
        attended = self.self_attention.attend((query + query_half, key, value + value_half), mask)
        features = self.drop(jnp.concatenate([local + local_half, attended], axis=-1))
        # `join` is linear, so it folds into the next layer, and itself runs only after the pooling.
        kernel, bias = self.hidden_click(self.join.kernel), self.hidden_click(self.join.bias)
        hidden = (features.reshape(-1, len(kernel)) @ kernel).reshape(local.shape)
        hidden = jnp.tanh(hidden + hidden_half + bias[None, None])
        pooled = self.join(self.pool(features, self.importance(hidden), mask))
        return jnp.where(mask.any(axis=1, keepdims=True), pooled, 0)
