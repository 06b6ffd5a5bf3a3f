"""User encoders that read the clicks in order."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.models.layers import AdditiveAttention, Dense, Dropout, Gru, Mask, Rows, SelfAttention
from nnr_jax.models.parts import Needs, UserEncoder, UserVector


class InitializedGruUser(UserEncoder):
    """LSTUR-ini: a GRU that starts from the user's long-term vector."""

    @property
    def needs(self) -> Needs:
        return Needs(user=UserVector(self.width, forget=0.5))

    def setup(self) -> None:
        self.gru = Gru(self.width)

    def per_click(self, news: Rows) -> Array:
        return self.gru.project(news)

    def __call__(self, clicks: Any, mask: Mask, user: Any) -> Rows:
        return self.gru.final(clicks, mask, initial=user)


class JoinedGruUser(UserEncoder):
    """LSTUR-con: a GRU of half the width, joined with the user's long-term vector."""

    @property
    def needs(self) -> Needs:
        return Needs(user=UserVector(self.width // 2, forget=0.5))

    def setup(self) -> None:
        self.gru = Gru(self.width - self.width // 2)

    def per_click(self, news: Rows) -> Array:
        return self.gru.project(news)

    def __call__(self, clicks: Any, mask: Mask, user: Any) -> Rows:
        return jnp.concatenate([self.gru.final(clicks, mask), user], axis=-1)


class LongShortUser(UserEncoder):
    """CenNewsRec: self-attention over all clicks, a GRU over recent ones, attention over both."""

    heads: int = 20
    recent: int = 20
    query_width: int = 200
    dropout: float = 0.2

    def setup(self) -> None:
        self.self_attention = SelfAttention(self.width, self.heads)
        self.drop = Dropout(self.dropout)
        self.clicks_attention = AdditiveAttention(self.query_width)
        self.gru = Gru(self.width)
        self.terms_attention = AdditiveAttention(self.query_width)

    def per_click(self, news: Rows) -> Any:
        return self.self_attention.project(news), self.gru.project(news)

    def __call__(self, clicks: Any, mask: Mask, user: Any) -> Rows:
        for_attention, for_gru = clicks
        attended = self.drop(self.self_attention.attend(for_attention, mask))
        long_term = self.clicks_attention(attended, mask)

        older = jnp.maximum(mask.sum(axis=1, keepdims=True) - self.recent, 0)
        recent = (
            jnp.arange(len(mask))[:, None],
            older + jnp.arange(mask.shape[1])[None, : self.recent],
        )
        short_term = self.gru.final(for_gru[recent], mask[recent])

        terms = jnp.stack([long_term, short_term], axis=1)
        return self.terms_attention(terms, jnp.ones(terms.shape[:2], bool))


class MultiChannelUser(UserEncoder):
    """MINS: self-attention cut into a channel per head, a GRU per channel, attention over steps."""

    heads: int = 6
    query_width: int = 200

    def setup(self) -> None:
        channel_width = math.ceil(self.width / self.heads)
        self.self_attention = SelfAttention(self.heads * channel_width, self.heads)
        per_channel = nn.vmap(
            Gru,
            in_axes=(2, None),
            out_axes=2,
            variable_axes={"params": 0},
            split_rngs={"params": True},
        )
        self.grus = per_channel(channel_width)
        self.attention = AdditiveAttention(self.query_width)
        self.projection = Dense(self.width)

    def per_click(self, news: Rows) -> Any:
        return self.self_attention.project(news)

    def __call__(self, clicks: Any, mask: Mask, user: Any) -> Rows:
        channels = self.self_attention.attend(clicks, mask).reshape(*mask.shape, self.heads, -1)
        pooled = self.attention(self.grus(channels, mask).reshape(*mask.shape, -1), mask)
        return self.projection(pooled) if self.width % self.heads else pooled
