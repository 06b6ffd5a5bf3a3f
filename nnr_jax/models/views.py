"""What the news encoders share: each reads every view into a vector, and merges those."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.data.fields import PIECES
from nnr_jax.models.bert import Bert, BertTitle
from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.layers import AdditiveAttention, Dense, Dropout
from nnr_jax.models.parts import Article, Needs, NewsEncoder

TEXTS, CATEGORIES = ("title", "abstract"), ("category", "subcategory")
VIEWS = (*TEXTS, *CATEGORIES, "entities")
BERT = "title_bert"


class MultiView(NewsEncoder):
    """NAML's way with views, which the other encoders follow unless they say otherwise.

    With `bert`, a language model reads the title in place of the encoder's own layers.
    """

    views: tuple[str, ...] = ("title",)
    width: int = 400
    query_width: int = 200
    category_width: int = 100
    dropout: float = 0.2
    bert: Bert | None = None

    @property
    def needs(self) -> Needs:
        return Needs(tuple(map(self.field_of, self.views)), self.category_width)

    @property
    def output_width(self) -> int:
        return self.width

    @property
    def separate_views(self) -> tuple[str, ...]:
        return self.views

    @property
    def word_views(self) -> tuple[str, ...]:
        """The texts that the encoder's own layers read."""
        return tuple(view for view in self.views if self.field_of(view) in TEXTS)

    @nn.nowrap
    def field_of(self, view: str) -> str:
        return PIECES if self.bert and view == "title" else view

    @nn.compact
    def __call__(self, article: Article) -> Any:
        return self.merge([self.read(view, article) for view in self.separate_views])

    def read(self, view: str, article: Article) -> Any:
        if self.bert and view == "title":
            return BertTitle(self.bert, self.width, name=BERT)(article[PIECES])
        if view in CATEGORIES:
            return self.category(view, article[view].vectors[:, 0])
        return (self.text if view in TEXTS else self.entities)(view, article[view])

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        raise NotImplementedError

    def text(self, view: str, tokens: Tokens) -> Any:
        words = self.contextualize(view, self.drop(tokens.vectors), tokens.mask)
        return self.attention(view, self.drop(words), tokens.mask)

    def category(self, view: str, vector: Array) -> Array:
        return nn.relu(Dense(self.width, name=f"{view}_dense")(vector))

    def entities(self, view: str, tokens: Tokens) -> Array:
        entities = nn.relu(Dense(self.width, name=f"{view}_dense")(self.drop(tokens.vectors)))
        return self.attention(view, self.drop(entities), tokens.mask)

    def merge(self, views: list[Array]) -> Array:
        if len(views) == 1:
            return views[0]
        stacked = jnp.stack(views, axis=1)
        return self.attention("views", stacked, jnp.ones(stacked.shape[:2], bool))

    def attention(self, view: str, steps: Array, mask: Array) -> Array:
        return AdditiveAttention(self.query_width, name=f"{view}_attention")(steps, mask)

    def drop(self, inputs: Array) -> Array:
        return Dropout(self.dropout)(inputs)
