"""NPA. Wu et al., "NPA: Neural News Recommendation with Personalized Attention", 2019."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.models.attention import Pool
from nnr_jax.models.base import Article, UserEncoder, UserVector
from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.layers import Convolution, Dense, Dropout, Mask, Rows, Steps
from nnr_jax.models.multi_view import MultiViewEncoder
from nnr_jax.models.recipe import Recipe


class PreferenceQuery(nn.Module):
    """An attention query made from a user's id vector."""

    width: int
    hidden_width: int
    dropout: float

    @nn.compact
    def __call__(self, user: Array) -> Array:
        preference = Dropout(self.dropout)(nn.relu(Dense(self.hidden_width, name="hidden")(user)))
        return jnp.tanh(Dense(self.width, name="query")(preference))


class NpaNewsEncoder(MultiViewEncoder):
    """A CNN over the words, pooled by a query made from the user's id.

    The CNN runs once for each article, and only the pooling runs for each mention.
    """

    window: int = 3
    user_width: int = 50

    @property
    def user_vector(self) -> UserVector | None:
        if self.bert and not self.word_views:
            return None  # There are no words to pool.
        return UserVector(self.user_width, dropout=self.dropout, scale=0.1)

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        return nn.relu(Convolution(self.width, self.window, name=f"{view}_cnn")(words, mask))

    def text(self, view: str, tokens: Tokens) -> Tokens:
        words = self.contextualize(view, self.drop(tokens.vectors), tokens.mask)
        return Tokens(self.drop(words), tokens.mask)

    @nn.compact
    def per_article(self, article: Article) -> Any:
        if not self.is_personalised:
            return super().per_article(article)
        return {view: self.read(view, article) for view in self.views}

    @nn.compact
    def per_user(self, user: Rows) -> dict[str, Array]:
        sizes = (self.width, self.query_width, self.dropout)
        return {
            view: PreferenceQuery(*sizes, name=f"{view}_query")(user) for view in self.word_views
        }

    @nn.compact
    def per_mention(self, state: dict[str, Any], reader: dict[str, Array]) -> Rows:
        pooled = {
            view: Pool(name=f"{view}_pool").by_query(state[view].vectors, query, state[view].mask)
            for view, query in reader.items()
        }
        vectors = self.merge([pooled.get(view, state[view]) for view in self.views])
        return vectors if self.has_dropout_in_views else self.drop(vectors)


class NpaUserEncoder(UserEncoder):
    """Attention over the clicks, with a second query made from the user's id."""

    user_width: int = 50
    query_width: int = 200
    dropout: float = 0.2

    @property
    def user_vector(self) -> UserVector:
        return UserVector(self.user_width, dropout=self.dropout, scale=0.1)

    @nn.compact
    def per_user(self, clicks: Steps, mask: Mask, user: Array) -> Rows:
        query = PreferenceQuery(self.width, self.query_width, self.dropout, name="query")(user)
        return Pool().by_query(clicks, query, mask)


NPA = Recipe("npa", "NPA", NpaNewsEncoder(), NpaUserEncoder(), scl_temperatures=(0.30, 0.28))
