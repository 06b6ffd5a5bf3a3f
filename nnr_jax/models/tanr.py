"""TANR. Wu et al., "Neural News Recommendation with Topic-Aware News Representation", 2019."""

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from nnr_jax.models.base import Article
from nnr_jax.models.layers import Dense
from nnr_jax.models.naml import NamlNewsEncoder, NamlUserEncoder
from nnr_jax.models.part import LOSSES
from nnr_jax.models.recipe import Recipe


class TanrNewsEncoder(NamlNewsEncoder):
    """NAML's title encoder, whose vector must also predict the article's category."""

    views: tuple[str, ...] = ("title",)
    topic_weight: float = 0.2
    category_count: int = 0

    @nn.compact
    def per_article(self, article: Article, category_index: Array) -> Array:
        vectors = super().per_article(article)
        logits = Dense(self.category_count, name="topics")(vectors).astype(jnp.float32)
        topics = nn.one_hot(category_index[:, 0], self.category_count)
        self.sow(LOSSES, "topic", self.topic_weight * optax.softmax_cross_entropy(logits, topics))
        return vectors


TanrUserEncoder = NamlUserEncoder

TANR = Recipe("tanr", "TANR", TanrNewsEncoder(), TanrUserEncoder())
