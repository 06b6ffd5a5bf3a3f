"""NAML. Wu et al., "Neural News Recommendation with Attentive Multi-View Learning", 2019."""

from typing import Any

import flax.linen as nn
from jax import Array

from nnr_jax.models.attention import Importance, Pool
from nnr_jax.models.base import UserEncoder
from nnr_jax.models.layers import Convolution, Dropout, Mask, Rows
from nnr_jax.models.multi_view import MultiViewEncoder
from nnr_jax.models.recipe import Recipe


class NamlNewsEncoder(MultiViewEncoder):
    """A CNN and attention over the words, a dense layer per category, and attention over those."""

    views: tuple[str, ...] = ("title", "category", "subcategory")
    window: int = 3

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        return nn.relu(Convolution(self.width, self.window, name=f"{view}_cnn")(words, mask))


class NamlUserEncoder(UserEncoder):
    """Additive attention over the clicks."""

    query_width: int = 200
    dropout: float = 0.0

    def setup(self) -> None:
        self.drop = Dropout(self.dropout)
        self.importance = Importance(self.query_width)
        self.pool = Pool()

    def per_click(self, clicks: Array) -> tuple[Array, Array]:
        clicks = self.drop(clicks)
        return clicks, self.importance(clicks)

    def per_user(self, clicks: Any, mask: Mask) -> Rows:
        vectors, logits = clicks
        return self.pool(vectors, logits, mask)


NAML = Recipe("naml", "NAML", NamlNewsEncoder(), NamlUserEncoder(), scl_temperatures=(0.24, 0.30))
