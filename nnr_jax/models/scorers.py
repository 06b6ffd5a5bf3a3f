"""A user vector and a candidate's vector → an fp32 score."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from nnr_jax.models.layers import Rows
from nnr_jax.models.parts import Scorer


class DotProduct(Scorer):
    def __call__(self, user: Rows, candidate: Rows) -> Float[Array, " rows"]:
        return (user.astype(jnp.float32) * candidate.astype(jnp.float32)).sum(axis=-1)


class PairNetwork(Scorer):
    """DKN: one hidden layer over a candidate joined with a user vector or a click.

    It starts as minus a distance between the two. From random weights, the mean that all news
    vectors share leaves each unit always on or always off, and the user then cancels in the loss.
    """

    hidden_width: int = 16

    def per_candidate(self, news: Rows) -> Array:
        kernel, bias, _ = self.weights(news.shape[-1])
        return news @ kernel[0] + bias[None]

    def __call__(self, user: Rows, candidate: Array) -> Float[Array, " rows"]:
        return self.finish(self.other_half(user) + candidate, user.shape[-1])

    def other_half(self, vectors: Rows) -> Array:
        return vectors @ self.weights(vectors.shape[-1])[0][1]

    def finish(self, halves: Array, width: int) -> Array:
        """From the sum of the two halves, for inputs of this width."""
        return nn.relu(halves).astype(jnp.float32) @ self.weights(width)[2].astype(jnp.float32)

    @nn.compact
    def weights(self, width: int) -> tuple[Array, Array, Array]:
        units = (self.hidden_width,)
        return (
            self.param("kernel", _differences, width, self.hidden_width),
            self.param("bias", nn.initializers.zeros, units),
            self.param("output", nn.initializers.constant(-(self.hidden_width**-0.5)), units),
        )


def _differences(key: Array, width: int, units: int) -> Array:
    """Opposite halves, and units in opposite pairs: relu(d) + relu(-d) is |d|."""
    directions = nn.initializers.lecun_normal()(key, (width, (units + 1) // 2))
    half = jnp.concatenate([directions, -directions], axis=1)[:, :units]
    return jnp.stack([half, -half])
