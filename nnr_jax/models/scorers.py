"""A user vector and a candidate's vector → an fp32 score."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from nnr_jax.models.layers import Rows


class DotProduct(nn.Module):
    def __call__(self, user: Rows, candidate: Rows) -> Float[Array, " rows"]:
        return (user.astype(jnp.float32) * candidate.astype(jnp.float32)).sum(axis=-1)
