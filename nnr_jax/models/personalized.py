"""NPA: attention over words and over clicks, with queries made from the user's id."""

import dataclasses
from typing import Any

import flax.linen as nn
from jax import Array

from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.layers import Mask, Pool, PreferenceQuery, Rows
from nnr_jax.models.news import CnnNews
from nnr_jax.models.parts import Article, Needs, UserEncoder, UserVector


def _user_vector(width: int, dropout: float) -> UserVector:
    return UserVector(width, forget=0.1, dropout=dropout, scale=0.1)


class PersonalizedNews(CnnNews):
    """The CNN runs once per article. Only the pooling runs once per reader."""

    user_width: int = 50

    @property
    def needs(self) -> Needs:
        is_personal = self.word_views or not self.bert
        user = _user_vector(self.user_width, self.dropout) if is_personal else None
        return dataclasses.replace(super().needs, user=user)

    @nn.compact
    def __call__(self, article: Article) -> Any:
        state = {view: self.read(view, article) for view in self.views}
        return state if self.needs.user else self.merge(list(state.values()))

    def text(self, view: str, tokens: Tokens) -> Tokens:
        words = self.contextualize(view, self.drop(tokens.vectors), tokens.mask)
        return Tokens(self.drop(words), tokens.mask)

    @nn.compact
    def per_user(self, user: Rows) -> dict[str, Array]:
        sizes = (self.width, self.query_width, self.dropout)
        return {it: PreferenceQuery(*sizes, name=f"{it}_query")(user) for it in self.word_views}

    @nn.compact
    def personalize(self, state: dict[str, Any], user: dict[str, Array]) -> Rows:
        pooled = {
            view: Pool(name=f"{view}_pool").by_query(state[view].vectors, query, state[view].mask)
            for view, query in user.items()
        }
        return self.merge([pooled.get(view, state[view]) for view in self.views])


class PersonalizedUser(UserEncoder):
    user_width: int = 50
    query_width: int = 200
    dropout: float = 0.2

    @property
    def needs(self) -> Needs:
        return Needs(user=_user_vector(self.user_width, self.dropout))

    @nn.compact
    def __call__(self, clicks: Any, mask: Mask, user: Any) -> Rows:
        query = PreferenceQuery(self.width, self.query_width, self.dropout, name="query")(user)
        return Pool().by_query(clicks, query, mask)
