"""The transformer layer of BERT and Fastformer, and Fastformer's attention."""

import functools
import math

import flax.linen as nn
from jax import Array

from nnr_jax.models.embeddings import gather
from nnr_jax.models.layers import Dense, Dropout, Mask, Steps, gelu, masked_softmax

# As BERT starts, so that a new layer changes its input little.
SMALL = nn.initializers.normal(0.02)
SmallDense = functools.partial(Dense, kernel_init=SMALL)


class TransformerLayer(nn.Module):
    """Attention, then a feed-forward network. Each is added to its input and normalised."""

    attention: nn.Module
    inner_width: int
    dropout: float
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, steps: Steps, mask: Mask) -> Steps:
        def add(name: str, change: Array) -> Array:
            return nn.LayerNorm(self.epsilon, name=name)(steps + Dropout(self.dropout)(change))

        steps = add("attention_norm", self.attention(steps, mask))
        inner = gelu(SmallDense(self.inner_width, name="inner")(steps))
        return add("output_norm", SmallDense(steps.shape[-1], name="output")(inner))


class FastAttention(nn.Module):
    """Steps meet only through a global query and a global key. The queries serve as values."""

    heads: int

    @nn.compact
    def __call__(self, steps: Steps, mask: Mask) -> Steps:
        width = steps.shape[-1]
        shape = (self.heads, math.ceil(width / self.heads))

        def project(name: str) -> Array:
            return SmallDense(math.prod(shape), name=name)(steps).reshape(*mask.shape, *shape)

        def summarise(name: str, vectors: Array) -> Array:
            probe = self.param(name, nn.initializers.lecun_normal(-1, -2), shape)
            logits = (vectors * probe[None, None]).sum(axis=-1) / math.sqrt(shape[1])
            weights = masked_softmax(logits.swapaxes(1, 2), mask[:, None]).swapaxes(1, 2)
            return (weights[..., None] * vectors).sum(axis=1, keepdims=True)

        queries = project("query")
        global_key = summarise("key_probe", summarise("query_probe", queries) * project("key"))
        mixed, queries = (it.reshape(*mask.shape, -1) for it in (global_key * queries, queries))
        output = SmallDense(math.prod(shape), name="output")(mixed) + queries
        return SmallDense(width, name="projection")(output) if width % self.heads else output


class Fastformer(nn.Module):
    """Its outputs are scaled so that the dot product of two is a scaled one, as in attention."""

    heads: int
    layers: int
    dropout: float
    # Steps further out share the last position's vector.
    positions: int = 128

    @nn.compact
    def __call__(self, steps: Steps, mask: Mask, positions: Array) -> Steps:
        width = steps.shape[-1]
        table = self.param("positions", SMALL, (self.positions, width))
        steps += gather(table, positions.clip(0, self.positions - 1))
        steps = Dropout(self.dropout)(nn.LayerNorm(name="norm")(steps))
        for number in range(self.layers):
            attention = FastAttention(self.heads, parent=None)
            layer = TransformerLayer(attention, width, self.dropout, name=f"layer_{number}")
            steps = layer(steps, mask)
        return steps * width**-0.25
