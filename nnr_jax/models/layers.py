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
    kernel_init: nn.initializers.Initializer = nn.linear.default_kernel_init

    @nn.compact
    def __call__(self, inputs: Float[Array, "*steps width"]) -> Float[Array, "*steps features"]:
        dense = nn.Dense(self.features, self.use_bias, kernel_init=self.kernel_init)
        nn.share_scope(self, dense)
        return dense(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)


class Affine(nn.Module):
    """A dense layer whose weights are at hand."""

    inputs: int
    features: int

    def setup(self) -> None:
        shape = (self.inputs, self.features)
        self.kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        self.bias = self.param("bias", nn.initializers.zeros, shape[1:])

    def __call__(self, rows: Rows) -> Float[Array, "rows features"]:
        return rows @ self.kernel + self.bias[None]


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


def masked_softmax(logits: Array, mask: Array) -> Array:
    """Over the last axis. A row that is wholly masked gets zeros."""
    return jnp.where(mask, _softmax(jnp.where(mask, logits, 0), mask), 0)


@jax.custom_jvp
def _softmax(logits: Array, mask: Array) -> Array:
    """A row that is wholly masked gets even weights. A sum, unlike `where`, fuses on a CPU."""
    shifted = logits.astype(jnp.float32) + jnp.where(mask, 0, -1e30)
    return jax.nn.softmax(shifted).astype(logits.dtype)


@_softmax.defjvp
def _softmax_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The backward pass keeps the weights alone. Autodiff would keep three arrays of their size.
    weights = _softmax(*primals)
    weighted = weights.astype(jnp.float32) * tangents[0]
    return weights, (weighted - weights * weighted.sum(-1, keepdims=True)).astype(weights.dtype)


def gelu(inputs: Array) -> Array:
    """The exact one. Flax's goes through erfc, which on a CPU is slower than erf."""
    return inputs * (1 + jax.lax.erf(inputs / math.sqrt(2))) / 2


def masked_mean(steps: Steps, mask: Mask) -> Rows:
    """In fp32. A row that is wholly masked gets zeros."""
    total = jnp.where(mask[..., None], steps, 0).sum(axis=1, dtype=jnp.float32)
    return total / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)


def unit(vectors: Array) -> Array:
    """At length 1, in fp32. A zero vector stays zero, and gets no gradient."""
    vectors = vectors.astype(jnp.float32)
    squares = (vectors**2).sum(axis=-1, keepdims=True)
    return vectors * jnp.where(squares > 0, jax.lax.rsqrt(squares + 1e-12), 0)


class Pool(nn.Module):
    """The steps' mean, weighted by a softmax. Its weights are what `explain` shows."""

    def __call__(self, steps: Steps, logits: Float[Array, "rows length"], mask: Mask) -> Rows:
        return self.by_weights(steps, masked_softmax(logits, mask))

    def by_weights(self, steps: Steps, weights: Float[Array, "rows length"]) -> Rows:
        self.sow("intermediates", "weights", weights)
        return jnp.einsum("rl,rlw->rw", weights, steps)

    def by_query(self, steps: Steps, query: Rows, mask: Mask) -> Rows:
        return self(steps, jnp.einsum("rlw,rw->rl", steps, query), mask)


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
        return Pool()(steps, Importance(self.query_width, name="importance")(steps), mask)


class SelfAttention(nn.Module):
    """Multi-head self-attention with an output projection. Heads round their width up."""

    width: int
    heads: int
    input_bias: bool = True
    dropout: float = 0.0

    def setup(self) -> None:
        inner = self.heads * math.ceil(self.width / self.heads)
        self.query = Dense(inner, self.input_bias)
        self.key = Dense(inner, use_bias=False)
        self.value = Dense(inner, self.input_bias)
        self.output = Dense(self.width)
        self.drop = Dropout(self.dropout)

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
        weights = self.drop(_softmax(logits, mask[:, None, None, :]))
        mixed = jnp.einsum("rhqk,rhkd->rhqd", weights, value).swapaxes(1, 2)
        return self.output(
            jnp.where(mask.any(axis=1)[:, None, None], mixed.reshape(*mask.shape, -1), 0)
        )


class Convolution(nn.Module):
    """A convolution as matrix products: under `vmap`, XLA's own is far slower on a CPU.

    A window is centred on its step, or starts there. Past the real steps it sees zeros.
    """

    filters: int
    window: int
    centred: bool = True

    def __call__(self, steps: Steps, mask: Mask) -> Float[Array, "rows length filters"]:
        kernel, length = self.kernel(steps.shape[-1]), mask.shape[1]
        padded = self._padded(steps, mask)
        shifted = (padded[:, n : n + length].reshape(mask.size, -1) for n in range(self.window))
        products = (inputs @ kernel[:, n] for n, inputs in enumerate(shifted))
        return sum(products, self.bias()[None]).reshape(*mask.shape, -1)

    def project(self, inputs: Array, channel: int = 0, channels: int = 1) -> Array:
        """What a step gives to each place in a window. Those of its channels add up."""
        kernel = jnp.split(self.kernel(channels * inputs.shape[-1]), channels)[channel]
        taps = inputs.reshape(-1, len(kernel)) @ kernel.reshape(len(kernel), -1)
        return taps.reshape(*inputs.shape[:-1], self.window, self.filters)

    def combine(self, taps: Array, mask: Mask) -> Array:
        """With `project`, the same as `__call__`, for steps that serve many sequences."""
        taps, bias = self._padded(taps, mask), self.bias()[None, None]
        return sum((taps[:, n : n + mask.shape[1], n] for n in range(self.window)), bias)

    @nn.compact
    def kernel(self, inputs: int) -> Array:
        shape = (inputs, self.window, self.filters)
        return self.param("kernel", nn.initializers.lecun_normal(in_axis=(0, 1)), shape)

    @nn.compact
    def bias(self) -> Array:
        return self.param("bias", nn.initializers.zeros, (self.filters,))

    def _padded(self, steps: Array, mask: Mask) -> Array:
        before, inner = (self.window - 1) // 2 if self.centred else 0, steps.ndim - 2
        steps = jnp.where(mask.reshape(mask.shape + (1,) * inner), steps, 0)
        return jnp.pad(steps, ((0, 0), (before, self.window - 1 - before), *[(0, 0)] * inner))


class Gru(nn.Module):
    """A gated recurrent unit (Cho et al., 2014), with the reset gate applied after the product."""

    width: int

    def __call__(self, steps: Steps, mask: Mask) -> Float[Array, "rows length out"]:
        """The state after each step. Padding carries it on, so the last is the final state."""
        return self._run(self.project(steps), mask, None)[1].swapaxes(0, 1)

    def final(self, projected: Array, mask: Mask, initial: Array | None = None) -> Array:
        return self._run(projected, mask, initial)[0]

    @nn.compact
    def project(self, inputs: Array) -> Array:
        """The part that sees one step at a time."""
        return Dense(3 * self.width, name="input")(inputs)

    @nn.compact
    def _run(self, projected: Array, mask: Mask, initial: Array | None) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (self.width, 3 * self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))[None]

        def advance(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            inputs, is_real = step
            reset_in, keep_in, new_in = jnp.split(inputs, 3, axis=-1)
            reset_own, keep_own, new_own = jnp.split(state @ kernel, 3, axis=-1)
            new = jnp.tanh(new_in + nn.sigmoid(reset_in + reset_own) * (new_own + bias))
            updated = new + nn.sigmoid(keep_in + keep_own) * (state - new)
            state = jnp.where(is_real[:, None], updated, state)
            return state, state

        if initial is None:
            initial = jnp.zeros((len(mask), self.width), projected.dtype)
        return jax.lax.scan(advance, initial, (projected.swapaxes(0, 1), mask.T))


class PreferenceQuery(nn.Module):
    """NPA's attention query, made from a user's vector."""

    width: int
    hidden_width: int
    dropout: float

    @nn.compact
    def __call__(self, user: Rows) -> Float[Array, "rows out"]:
        preference = Dropout(self.dropout)(nn.relu(Dense(self.hidden_width, name="hidden")(user)))
        return jnp.tanh(Dense(self.width, name="query")(preference))
