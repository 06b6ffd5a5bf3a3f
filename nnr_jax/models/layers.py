"""The layers that the encoders share.

No layer has a dtype: each computes in that of its input and parameters, and softmaxes in fp32.
Biases that would cancel in a softmax are left out, since Adam amplifies their rounding noise.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

Steps = Float[Array, "rows length width"]
Mask = Bool[Array, "rows length"]
Rows = Float[Array, "rows width"]


class Dense(nn.Module):
    """`nn.Dense` over flattened steps, which spares XLA a transposed copy in the backward pass."""

    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, inputs: Float[Array, "*steps width"]) -> Float[Array, "*steps features"]:
        dense = nn.Dense(self.features, self.use_bias)
        nn.share_scope(self, dense)
        return dense(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)


class Dropout(nn.Module):
    """Active whenever the model is given a "dropout" key. Appended rows leave the others' masks."""

    rate: float

    def __call__(self, inputs: Array) -> Array:
        if not self.rate or not self.has_rng("dropout"):
            return inputs
        # A keyed hash of each element's position fuses into its neighbours. On a CPU, threefry is a
        # loop with buffers of its own.
        bits = jnp.arange(inputs.size, dtype=jnp.uint32).reshape(inputs.shape)
        for word in jax.random.key_data(self.make_rng("dropout")):
            bits = _avalanche(bits ^ word)
        return jnp.where(bits >= jnp.uint32(self.rate * 2**32), inputs / (1 - self.rate), 0)


def _avalanche(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


@jax.custom_jvp
def masked_softmax(logits: Array, mask: Array) -> Array:
    """Over the last axis. A row that is wholly masked gets zeros."""
    weights = jax.nn.softmax(jnp.where(mask, logits.astype(jnp.float32), -1e30))
    return jnp.where(mask, weights, 0).astype(logits.dtype)


@masked_softmax.defjvp
def _masked_softmax_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The backward pass keeps the weights alone. Autodiff would keep three arrays of their size.
    weights = masked_softmax(*primals)
    weighted = weights.astype(jnp.float32) * tangents[0]
    return weights, (weighted - weights * weighted.sum(-1, keepdims=True)).astype(weights.dtype)


def pool(steps: Steps, logits: Float[Array, "rows length"], mask: Mask) -> Rows:
    return jnp.einsum("rl,rlw->rw", masked_softmax(logits, mask), steps)


class Importance(nn.Module):
    """Additive attention's logit: q · tanh(W x + b)."""

    query_width: int

    @nn.compact
    def __call__(self, inputs: Float[Array, "*steps width"]) -> Float[Array, "*steps"]:
        hidden = jnp.tanh(Dense(self.query_width, name="hidden")(inputs))
        return Dense(1, use_bias=False, name="query")(hidden)[..., 0]


class AdditiveAttention(nn.Module):
    query_width: int

    @nn.compact
    def __call__(self, steps: Steps, mask: Mask) -> Rows:
        return pool(steps, Importance(self.query_width, name="importance")(steps), mask)


class SelfAttention(nn.Module):
    """Multi-head self-attention with an output projection. Heads round their width up."""

    width: int
    heads: int

    def setup(self) -> None:
        inner = self.heads * math.ceil(self.width / self.heads)
        self.query = Dense(inner)
        self.key = Dense(inner, use_bias=False)
        self.value = Dense(inner)
        self.output = Dense(self.width)

    def __call__(self, steps: Steps, mask: Mask) -> Float[Array, "rows length out"]:
        return self.attend(self.project(steps), mask)

    def project(self, inputs: Array) -> tuple[Array, Array, Array]:
        """The part that sees one step at a time."""
        return self.query(inputs), self.key(inputs), self.value(inputs)

    def attend(self, projected: tuple[Array, Array, Array], mask: Mask) -> Array:
        query, key, value = (
            part.reshape(*mask.shape, self.heads, -1).swapaxes(1, 2) for part in projected
        )
        logits = jnp.einsum("rhqd,rhkd->rhqk", query, key) / math.sqrt(query.shape[-1])
        weights = masked_softmax(logits, mask[:, None, None, :])
        return self.output(
            jnp.einsum("rhqk,rhkd->rhqd", weights, value).swapaxes(1, 2).reshape(*mask.shape, -1)
        )


def windows(steps: Steps, before: int, after: int) -> Float[Array, "rows length joined"]:
    """Each step joined with its neighbours, and zeros past the ends."""
    padded = jnp.pad(steps, ((0, 0), (before, after), (0, 0)))
    shifts = range(before + 1 + after)
    return jnp.concatenate([padded[:, n : n + steps.shape[1]] for n in shifts], axis=-1)


class Convolution(nn.Module):
    """A centred convolution and a ReLU, over steps whose padding is zero."""

    filters: int
    window: int

    @nn.compact
    def __call__(self, steps: Steps) -> Float[Array, "rows length filters"]:
        # One matrix product: XLA's convolution is slower on a CPU, and under `vmap`.
        joined = windows(steps, (self.window - 1) // 2, self.window // 2)
        return nn.relu(Dense(self.filters, name="filters")(joined))
