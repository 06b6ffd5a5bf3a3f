"""A user vector and a candidate's vector → an fp32 score."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from nnr_jax.models.layers import Dense, Rows
from nnr_jax.models.parts import Scorer


class DotProduct(Scorer):
    def __call__(self, user: Rows, candidate: Rows) -> Float[Array, " rows"]:
        return (user.astype(jnp.float32) * candidate.astype(jnp.float32)).sum(axis=-1)


class FeedForward(Scorer):
    """DKN: one hidden layer over (candidate, user)."""

    hidden_width: int = 16

    def setup(self) -> None:
        self.candidate_half = Dense(self.hidden_width)
        self.user_half = Dense(self.hidden_width, use_bias=False)
        self.output = Dense(1, use_bias=False)

    def per_candidate(self, news: Rows) -> Array:
        return self.candidate_half(news)

    def __call__(self, user: Rows, candidate: Array) -> Float[Array, " rows"]:
        return self.output(nn.relu(candidate + self.user_half(user)).astype(jnp.float32))[:, 0]
