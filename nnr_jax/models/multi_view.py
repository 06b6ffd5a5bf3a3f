"""What the shipped news encoders share: each reads every view into a vector, and merges those."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.data.article_vectors import ARTICLE_VECTORS
from nnr_jax.data.fields import PIECES
from nnr_jax.models.attention import AdditiveAttention
from nnr_jax.models.base import Article, NewsEncoder
from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.language.bert import Bert, BertTitle
from nnr_jax.models.layers import Dense, Dropout

TEXTS, CATEGORIES = ("title", "abstract"), ("category", "subcategory")
VECTORS = "vectors"
VIEWS = (*TEXTS, *CATEGORIES, "entities", VECTORS)
# The name of the language model among a news encoder's parameters.
BERT = "title_bert"
# The settings of the layers that read words.
TEXT_SETTINGS = {"heads", "window", "layers", "user_width"}


class MultiViewEncoder(NewsEncoder):
    """A news encoder that reads each view of an article into a vector, and merges those.

    A subclass defines `contextualize`. The other methods do what NAML does, unless overridden.

    Attributes:
        views: Any of title, abstract, category, subcategory, entities and vectors.
        width: The width of each view's vector.
        query_width: The width of additive attention's query.
        dropout: The rate of dropout after the word vectors and after `contextualize`. Where no
            view has such layers, it acts on the news vector, and is 0 unless a config sets it.
        bert: A language model that reads the title in place of the encoder's own layers. It is
            filled in from the config's `language_model`.
    """

    views: tuple[str, ...] = ("title",)
    width: int = 400
    query_width: int = 200
    dropout: float = 0.2
    bert: Bert | None = None

    @property
    def fields(self) -> tuple[str, ...]:
        own = map(self.field_of, self.views)
        return tuple(dict.fromkeys((*own, *super().fields)))

    @property
    def separate_views(self) -> tuple[str, ...]:
        """The views that each give a vector to `merge`."""
        return self.views

    @property
    def word_views(self) -> tuple[str, ...]:
        """The texts that the encoder's own layers read."""
        return tuple(view for view in self.views if self.field_of(view) in TEXTS)

    @property
    def has_dropout_in_views(self) -> bool:
        return bool(self.word_views) or "entities" in self.views

    @property
    def has_attention(self) -> bool:
        merges_by_attention = (
            len(self.separate_views) > 1 and type(self).merge is MultiViewEncoder.merge
        )
        return bool(self.word_views) or "entities" in self.views or merges_by_attention

    @property
    def unused_settings(self) -> set[str]:
        unused = super().unused_settings | (set() if self.word_views else TEXT_SETTINGS)
        return unused if self.has_attention else unused | {"query_width"}

    @nn.nowrap
    def field_of(self, view: str) -> str:
        """The article field that holds a view's tokens."""
        if view == VECTORS:
            return ARTICLE_VECTORS
        return PIECES if self.bert and view == "title" else view

    @nn.compact
    def per_article(self, article: Article) -> Any:
        vectors = self.merge([self.read(view, article) for view in self.separate_views])
        return vectors if self.has_dropout_in_views else self.drop(vectors)

    def read(self, view: str, article: Article) -> Any:
        """One view's vector, from the method for its kind or from the language model."""
        if self.bert and view == "title":
            return BertTitle(self.bert, self.width, name=BERT)(article[PIECES])
        if view == VECTORS:
            return self.vectors(article[ARTICLE_VECTORS].vectors[:, 0])
        if view in CATEGORIES:
            return self.category(view, article[view].vectors[:, 0])
        return (self.text if view in TEXTS else self.entities)(view, article[view])

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        """A vector for each word in its context, `[articles, length, width]`."""
        raise NotImplementedError

    def text(self, view: str, tokens: Tokens) -> Any:
        """The vector of a title or an abstract: `contextualize`, then additive attention."""
        words = self.contextualize(view, self.drop(tokens.vectors), tokens.mask)
        return self.attention(view, self.drop(words), tokens.mask)

    def category(self, view: str, vector: Array) -> Array:
        """The vector of a category or a subcategory: a dense layer."""
        return nn.relu(Dense(self.width, name=f"{view}_dense")(vector))

    def entities(self, view: str, tokens: Tokens) -> Array:
        """The vector of a title's entities: a dense layer, then additive attention."""
        entities = nn.relu(Dense(self.width, name=f"{view}_dense")(self.drop(tokens.vectors)))
        return self.attention(view, self.drop(entities), tokens.mask)

    def vectors(self, precomputed: Array) -> Array:
        """The vector of the view `vectors`: a linear map of the precomputed one."""
        return Dense(self.width, name="vectors_dense")(precomputed)

    def merge(self, views: list[Array]) -> Array:
        """The news vector: additive attention over the views' vectors."""
        if len(views) == 1:
            return views[0]
        stacked = jnp.stack(views, axis=1)
        return self.attention("views", stacked, jnp.ones(stacked.shape[:2], bool))

    def attention(self, view: str, steps: Array, mask: Array) -> Array:
        """Additive attention, with its own weights for each view."""
        return AdditiveAttention(self.query_width, name=f"{view}_attention")(steps, mask)

    def drop(self, inputs: Array) -> Array:
        """Dropout at the encoder's rate."""
        return Dropout(self.dropout)(inputs)
