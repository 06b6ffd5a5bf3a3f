"""The transformer layer of BERT and Fastformer."""

import functools

import flax.linen as nn
from jax import Array

from nnr_jax.models.layers import Dense, Dropout, Mask, Steps, gelu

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
