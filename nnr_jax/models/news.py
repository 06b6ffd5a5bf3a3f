"""News encoders whose vector is the same for every user."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.layers import Convolution, Dense, SelfAttention
from nnr_jax.models.parts import Article, Needs
from nnr_jax.models.views import CATEGORIES, TEXTS, MultiView


class CnnNews(MultiView):
    """NAML: a CNN over the words."""

    window: int = 3

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        return nn.relu(Convolution(self.width, self.window, name=f"{view}_cnn")(words, mask))


class SelfAttentionNews(MultiView):
    """NRMS and MINS: self-attention over the words."""

    heads: int = 15

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        return SelfAttention(self.width, self.heads, name=f"{view}_self_attention")(words, mask)


class JoinedCnnNews(CnnNews):
    """LSTUR: the text's vector joined with the categories' own."""

    @property
    def output_width(self) -> int:
        return sum(self.category_width if view in CATEGORIES else self.width for view in self.views)

    def category(self, view: str, vector: Array) -> Array:
        return vector

    def merge(self, views: list[Array]) -> Array:
        return jnp.concatenate(views, axis=-1)


class CnnSelfAttentionNews(CnnNews):
    """CenNewsRec: a CNN over the words, then self-attention."""

    heads: int = 20

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        local = self.drop(super().contextualize(view, words, mask))
        return SelfAttention(self.width, self.heads, name=f"{view}_self_attention")(local, mask)


class EntityAttentionNews(MultiView):
    """CAUM: self-attention over the words and over the entities, joined with the category."""

    heads: int = 20

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        # Of a width of 400, a text has 300 and the entities 100.
        width = math.ceil(self.width * (3 / 4 if view in TEXTS else 1 / 4))
        return SelfAttention(width, self.heads, name=f"{view}_self_attention")(words, mask)

    def entities(self, view: str, tokens: Tokens) -> Array:
        return self.text(view, tokens)

    def category(self, view: str, vector: Array) -> Array:
        return nn.relu(Dense(self.category_width, name=f"{view}_dense")(self.drop(vector)))

    def merge(self, views: list[Array]) -> Array:
        return Dense(self.width, name="views_dense")(jnp.concatenate(views, axis=-1))


class KnowledgeCnnNews(MultiView):
    """DKN: CNNs of every window up to `window` over aligned words, entities and their contexts."""

    window: int = 4

    @property
    def aligned(self) -> bool:
        return "title" in self.views and "entities" in self.views

    @property
    def separate_views(self) -> tuple[str, ...]:
        return tuple(view for view in self.views if not (self.aligned and view == "entities"))

    @property
    def needs(self) -> Needs:
        channels = ("word_entities", "word_contexts") if self.aligned else ()
        return Needs((*self.separate_views, *channels), self.category_width)

    def read(self, view: str, article: Article) -> Array:
        if view != "title" or not self.aligned:
            return super().read(view, article)
        words, mask = article[view]
        transform = Dense(words.shape[-1], name="entity_transform")
        knowledge = [article[name].vectors for name in ("word_entities", "word_contexts")]
        channels = [words, *(jnp.tanh(transform(vectors)) for vectors in knowledge)]
        return self.text(view, Tokens(jnp.concatenate(channels, axis=-1), mask))

    def text(self, view: str, tokens: Tokens) -> Array:
        steps, pooled = self.drop(tokens.vectors), []
        for window in range(1, self.window + 1):
            filters = math.ceil((self.width + 1 - window) / self.window)  # They add up to `width`.
            cnn = Convolution(filters, window, centred=False, name=f"{view}_cnn_{window}")
            features = nn.relu(cnn(steps, tokens.mask))
            pooled.append(jnp.where(tokens.mask[..., None], features, 0).max(axis=1))
        return jnp.concatenate(pooled, axis=-1)
