"""Fastformer. Wu et al., "Fastformer: Additive Attention Can Be All You Need", 2021."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.models.attention import AdditiveAttention, masked_softmax
from nnr_jax.models.base import UserEncoder
from nnr_jax.models.embeddings import Tokens, gather
from nnr_jax.models.layers import Dense, Dropout, Mask, Rows, Steps
from nnr_jax.models.multi_view import MultiViewEncoder
from nnr_jax.models.recipe import Recipe
from nnr_jax.models.transformer import SMALL, SmallDense, TransformerLayer


class FastAttention(nn.Module):
    """Attention in which steps meet only through a global query and a global key.

    The queries serve as the values too.
    """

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
        mixed = (global_key * queries).reshape(*mask.shape, -1)
        queries = queries.reshape(*mask.shape, -1)
        output = SmallDense(math.prod(shape), name="output")(mixed) + queries
        return SmallDense(width, name="projection")(output) if width % self.heads else output


class Fastformer(nn.Module):
    """Position vectors, then transformer layers with `FastAttention`.

    Its outputs are scaled so that the dot product of two is a scaled one, as in attention.
    """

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


class FastformerNewsEncoder(MultiViewEncoder):
    """A dense layer and Fastformer over the words, then additive attention."""

    width: int = 256
    heads: int = 16
    layers: int = 1

    def text(self, view: str, tokens: Tokens) -> Rows:
        words = Dense(self.width, name=f"{view}_dense")(tokens.vectors)
        fastformer = Fastformer(self.heads, self.layers, self.dropout, name=f"{view}_fastformer")
        words = fastformer(words, tokens.mask, jnp.arange(words.shape[1])[None])
        return self.attention(view, words, tokens.mask)


class FastformerUserEncoder(UserEncoder):
    """Fastformer over the clicks, with positions counted from the latest, then attention."""

    heads: int = 16
    layers: int = 1
    query_width: int = 200
    dropout: float = 0.2

    @nn.compact
    def per_user(self, clicks: Steps, mask: Mask) -> Rows:
        ages = mask.sum(axis=1, keepdims=True) - 1 - jnp.arange(mask.shape[1])[None]
        fastformer = Fastformer(self.heads, self.layers, self.dropout, name="fastformer")
        attention = AdditiveAttention(self.query_width, name="attention")
        return attention(fastformer(clicks, mask, ages), mask)


FASTFORMER = Recipe("fastformer", "Fastformer", FastformerNewsEncoder(), FastformerUserEncoder())
