"""News encoders whose vector is the same for every user."""

import dataclasses
import functools
import math
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from nnr_jax.data.fields import ONE_HOT
from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.layers import Convolution, Dense, SelfAttention
from nnr_jax.models.parts import LOSSES, Article, Needs
from nnr_jax.models.transformer import Fastformer
from nnr_jax.models.views import CATEGORIES, TEXTS, MultiView


class CnnNews(MultiView):
    """NAML: a CNN over the words."""

    window: int = 3

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        return nn.relu(Convolution(self.width, self.window, name=f"{view}_cnn")(words, mask))


class TopicAwareNews(CnnNews):
    """TANR: the news vector must also predict the article's category."""

    topic_weight: float = 0.2

    @property
    def needs(self) -> Needs:
        return dataclasses.replace(super().needs, columns=(ONE_HOT,))

    @nn.compact
    def __call__(self, article: Article) -> Array:
        vectors, topics = super().__call__(article), article[ONE_HOT]
        logits = Dense(topics.shape[-1], name="topics")(vectors).astype(jnp.float32)
        self.sow(LOSSES, "topic", self.topic_weight * optax.softmax_cross_entropy(logits, topics))
        return vectors


class SelfAttentionNews(MultiView):
    """NRMS and MINS: self-attention over the words."""

    heads: int = 15

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        return SelfAttention(self.width, self.heads, name=f"{view}_self_attention")(words, mask)


class FastformerNews(MultiView):
    """Fastformer over the words."""

    heads: int = 16
    layers: int = 1

    def text(self, view: str, tokens: Tokens) -> Array:
        words = Dense(self.width, name=f"{view}_dense")(tokens.vectors)
        fastformer = Fastformer(self.heads, self.layers, self.dropout, name=f"{view}_fastformer")
        words = fastformer(words, tokens.mask, jnp.arange(words.shape[1])[None])
        return self.attention(view, words, tokens.mask)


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
    word_width: int = 0

    @property
    def aligned(self) -> bool:
        return "title" in self.word_views and "entities" in self.views

    @property
    def separate_views(self) -> tuple[str, ...]:
        return tuple(view for view in self.views if not (self.aligned and view == "entities"))

    @property
    def channels(self) -> dict[str, tuple[str, ...]]:
        """The fields that each text's CNNs read."""
        knowledge = ("word_entities", "word_contexts") if self.aligned else ()
        return {it: (it, *knowledge) if it == "title" else (it,) for it in self.word_views}

    @property
    def needs(self) -> Needs:
        read = tuple(field for fields in self.channels.values() for field in fields)
        fields = tuple(dict.fromkeys((*map(self.field_of, self.separate_views), *read)))
        return Needs(fields, self.category_width, by_table=() if self.dropout else read)

    @nn.nowrap
    def sized(self, tables: Mapping[str, int], columns: Mapping[str, int]) -> "KnowledgeCnnNews":
        return self.clone(word_width=tables.get("words", 0))

    @nn.compact
    def per_token(self, field: str, vectors: Array) -> Array:
        """A channel's share of every window's sum."""
        view = next((view for view, fields in self.channels.items() if field in fields), None)
        if view is None:
            return vectors
        if field != view:
            vectors = jnp.tanh(Dense(self.word_width, name="entity_transform")(vectors))
        fields, vectors = self.channels[view], self.drop(vectors)
        taps = [cnn.project(vectors, fields.index(field), len(fields)) for cnn in self.cnns(view)]
        return jnp.concatenate([it.reshape(*vectors.shape[:-1], -1) for it in taps], axis=-1)

    def read(self, view: str, article: Article) -> Array:
        if view not in self.channels:
            return super().read(view, article)
        mask, pooled = article[view].mask, []
        rest = functools.reduce(jnp.add, (article[it].vectors for it in self.channels[view]))
        for cnn in self.cnns(view):
            taps, rest = jnp.split(rest, [cnn.window * cnn.filters], axis=-1)
            features = nn.relu(cnn.combine(taps.reshape(*mask.shape, cnn.window, -1), mask))
            pooled.append(jnp.where(mask[..., None], features, 0).max(axis=1))
        return jnp.concatenate(pooled, axis=-1)

    def cnns(self, view: str) -> list[Convolution]:
        """Their filters add up to `width`."""
        return [
            Convolution(
                math.ceil((self.width + 1 - window) / self.window),
                window,
                centred=False,
                name=f"{view}_cnn_{window}",
            )
            for window in range(1, self.window + 1)
        ]
