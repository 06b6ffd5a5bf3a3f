"""Late fusion (Iana et al., 2023): no user encoder, only the mean of the clicks."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from nnr_jax.models.base import Scorer, UserEncoder
from nnr_jax.models.layers import Mask, Rows, Steps, masked_mean

FUSIONS = ("early", "late")


class LateFusion(UserEncoder):
    """The mean of the clicks. Its dot product with a candidate is the mean of theirs."""

    def per_user(self, clicks: Steps, mask: Mask) -> Rows:
        return masked_mean(clicks, mask)


class DotProduct(Scorer):
    """The dot product of the user's and the candidate's vectors, in fp32."""

    def per_pair(self, user: Rows, candidate: Rows) -> Float[Array, " rows"]:
        return (user.astype(jnp.float32) * candidate.astype(jnp.float32)).sum(axis=-1)
