"""BERT and its family as a title encoder. Layers that stay frozen have run before training."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.models.attention import SelfAttention
from nnr_jax.models.embeddings import Tokens, gather
from nnr_jax.models.layers import Dropout, Mask, Rows, Steps, masked_mean, unit
from nnr_jax.models.transformer import TransformerLayer

POOLINGS = ("mean", "first", "max")
# The length of a title's vector. Scores then start as cosines at a temperature of 0.04.
LENGTH = 5.0


@dataclasses.dataclass(frozen=True)
class Bert:
    """A language model's sizes, and how it is used. If its embeddings train, so do all layers.

    `tuned_layers` is then None.
    """

    width: int
    heads: int
    inner_width: int
    layers: int
    epsilon: float
    dropout: float
    attention_dropout: float
    length: int
    tuned_layers: int | None
    pooling: str

    @property
    def frozen_layers(self) -> int:
        return 0 if self.tuned_layers is None else self.layers - self.tuned_layers

    def layer(self, **options: Any) -> TransformerLayer:
        attention = SelfAttention(
            self.width, self.heads, dropout=self.attention_dropout, parent=None
        )
        return TransformerLayer(attention, self.inner_width, self.dropout, self.epsilon, **options)

    def pool(self, steps: Steps, mask: Mask) -> Rows:
        if self.pooling == "first":
            return jnp.where(mask[:, :1], steps[:, 0], 0)
        if self.pooling == "max":
            highest = jnp.where(mask[..., None], steps, -jnp.inf).max(axis=1)
            return jnp.where(mask.any(axis=1, keepdims=True), highest, 0)
        return masked_mean(steps, mask)


class Positions(nn.Module):
    """Adds position vectors to the word pieces' vectors, and normalises them."""

    bert: Bert

    @nn.compact
    def __call__(self, pieces: Steps) -> Steps:
        width, zeros = self.bert.width, nn.initializers.zeros
        positions = self.param("positions", zeros, (self.bert.length, width))
        segment = self.param("segment", zeros, (width,))
        steps = pieces + (gather(positions, jnp.arange(pieces.shape[1])) + segment[None])[None]
        return Dropout(self.bert.dropout)(nn.LayerNorm(self.bert.epsilon, name="norm")(steps))


class TunedLayers(nn.Module):
    """The layers that train. They take the frozen layers' states, or else the pieces' vectors."""

    bert: Bert

    @nn.compact
    def __call__(self, steps: Steps, mask: Mask) -> Steps:
        if self.bert.tuned_layers is None:
            steps = Positions(self.bert, name="input")(steps)
        for number in range(self.bert.frozen_layers, self.bert.layers):
            steps = self.bert.layer(name=f"layer_{number}")(steps, mask)
        return steps


class BertTitle(nn.Module):
    """A title's vector: the pooled states scaled to a fixed length, then a linear head.

    The head starts as a rotation, so at the model's width or more it starts from its cosines.
    """

    bert: Bert
    width: int

    @nn.compact
    def __call__(self, title: Tokens) -> Array:
        steps = TunedLayers(self.bert, name="tuned")(*title)
        pooled = unit(self.bert.pool(steps, title.mask)).astype(steps.dtype)
        shape = (self.bert.width, self.width)
        kernel = self.param("kernel", nn.initializers.orthogonal(), shape)
        # The bias carries what all users like. So scaled, Adam moves it as fast as the product.
        bias = math.sqrt(self.bert.width) * self.param("bias", nn.initializers.zeros, shape[1:])
        return LENGTH * (pooled @ kernel + bias[None])
