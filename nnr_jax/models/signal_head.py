"""The network that joins a candidate's signals with its content score."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from nnr_jax.models.layers import Dense, Dropout

# The head's name among a recommender's parameters.
HEAD = "head"
# Signals are logarithms. This brings their spread near 1.
SIGNAL_SCALE = 0.5


class SignalHead(nn.Module):
    """Gives a pair the score 2 sigmoid(gate) content + shift, in fp32.

    The gate and the shift come from the pair's signals, context and category. Both start at zero,
    so an untrained model ranks by its content alone.

    Attributes:
        width: The width of its hidden layers.
        layers: How many of those it has.
        dropout: The rate of dropout after each.
        category_count: The categories of training, which is filled in when a model is built.
    """

    width: int = 128
    layers: int = 3
    dropout: float = 0.1
    category_count: int = 0

    @nn.compact
    def __call__(
        self,
        content: Float[Array, " pairs"],
        signals: Float[Array, "pairs signals"],
        context: Float[Array, "pairs columns"],
        category_index: Int[Array, "pairs 1"],
    ) -> Float[Array, " pairs"]:
        # Context columns have any scale, and gaps. A category that training lacks gets zeros.
        is_missing = jnp.isnan(context)
        numbers = jnp.arcsinh(jnp.where(is_missing, 0, context))
        category = nn.one_hot(category_index[:, 0], self.category_count)
        hidden = jnp.concatenate([SIGNAL_SCALE * signals, numbers, is_missing, category], axis=1)
        for layer in range(self.layers):
            hidden = nn.silu(Dense(self.width, name=f"hidden_{layer}")(hidden))
            hidden = Dropout(self.dropout)(hidden)
        output = Dense(2, use_bias=False, kernel_init=nn.initializers.zeros, name="output")
        shift, gate = output(hidden).T
        # Without the gate, an overconfident content score would drown the signals.
        return 2 * nn.sigmoid(gate) * content + shift
