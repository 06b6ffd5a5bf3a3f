"""Runs a news encoder, a user encoder and a scorer over a batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from nnr_jax.batching.batch import Batch, Pairs, Users
from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.data.fields import VOCABULARY_OF
from nnr_jax.data.tables import PADDING, UNKNOWN
from nnr_jax.models.embeddings import Embeddings, Table, Tokens, gather
from nnr_jax.models.layers import Dropout
from nnr_jax.models.parts import NewsEncoder, Scorer, UserEncoder, UserVector


class Items(NamedTuple):
    """What the scorer makes of each news vector, and the user encoder as a click or candidate."""

    to_score: Any
    as_click: Any
    as_candidate: Any


class Recommender(nn.Module):
    """Whatever draws dropout runs group by group, so that one group's padding moves no other's."""

    news_encoder: NewsEncoder
    user_encoder: UserEncoder
    scorer: Scorer
    tables: tuple[Table, ...]
    dtype: DTypeLike = jnp.float32

    @property
    def personalised(self) -> bool:
        return self.news_encoder.needs.user is not None

    def setup(self) -> None:
        self.embeddings = Embeddings(self.tables)

    @nn.nowrap
    def variables_for(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """What to pass to `apply`: the fp32 parameters, with all but the tables cast to `dtype`."""
        cast = jax.tree.map(lambda array: array.astype(self.dtype), dict(params))
        return {"params": {**cast, "embeddings": params["embeddings"]}}

    def __call__(self, catalogue: Catalogue, batch: Batch) -> Array:
        """The fp32 scores of the batch's pairs, one history group after another."""
        groups = [
            self.encode_news(gather(fields, rows), catalogue.frozen)
            for fields, rows in zip(catalogue.groups, batch.articles, strict=True)
        ]
        return self.score(self.join(groups), batch)

    def encode_news(self, fields: Mapping[str, Array], frozen: Mapping[str, Any]) -> Any:
        """All that can be known of one group's articles without a user."""
        article = {}
        for name, ids in fields.items():
            table = VOCABULARY_OF[name]
            vectors = self.embeddings(table, ids, frozen.get(table))
            article[name] = Tokens(vectors.astype(self.dtype), ids != PADDING)
        encoded = self.news_encoder(article)
        return encoded if self.personalised else self._items(encoded)

    @nn.nowrap
    def join(self, groups: Sequence[Any]) -> Any:
        """States that await a user keep their groups, since their lengths differ."""
        return tuple(groups) if self.personalised else _concatenate(groups)

    def score(self, news: Any, batch: Batch) -> Array:
        user_vectors = [self._user_vectors(users.ids) for users in batch.users]
        items = self._personalize(news, batch, user_vectors) if self.personalised else news
        groups = zip(batch.users, batch.pairs, user_vectors, strict=True)
        return jnp.concatenate([self._score_group(items, *group) for group in groups])

    def _items(self, vectors: Array) -> Items:
        encoder = self.user_encoder
        as_candidate = encoder.per_candidate(vectors) if encoder.needs.candidate else None
        return Items(self.scorer.per_candidate(vectors), encoder.per_click(vectors), as_candidate)

    def _personalize(self, states: Sequence[Any], batch: Batch, user_vectors: list[dict]) -> Items:
        encoder = self.news_encoder
        users = _concatenate(
            [encoder.per_user(group[encoder.needs.user]) for group in user_vectors]
        )
        return _concatenate(
            [
                self._items(encoder.personalize(gather(state, articles), gather(users, readers)))
                for state, (articles, readers) in zip(states, batch.mentions, strict=True)
            ]
        )

    def _score_group(self, items: Items, users: Users, pairs: Pairs, user_vectors: dict) -> Array:
        encoder = self.user_encoder
        clicks = gather(items.as_click, users.clicks)
        encoded = encoder(clicks, jnp.asarray(users.mask), user_vectors.get(encoder.needs.user))
        user = gather(encoded, pairs.users)
        if encoder.needs.candidate:
            user = encoder.attend(user, gather(items.as_candidate, pairs.candidates))
        return self.scorer(user, gather(items.to_score, pairs.candidates)).astype(jnp.float32)

    @nn.compact
    def _user_vectors(self, ids: Any) -> dict[UserVector, Array]:
        vectors = {}
        for wanted in user_vectors_of(self.news_encoder, self.user_encoder):
            known = ids
            if self.has_rng("dropout"):
                forgotten = jax.random.bernoulli(self.make_rng("dropout"), wanted.forget, ids.shape)
                known = jnp.where(forgotten, UNKNOWN, ids)
            vector = self.embeddings(wanted.name, known).astype(self.dtype)
            vectors[wanted] = Dropout(wanted.dropout)(vector)
        return vectors


def user_vectors_of(*parts: NewsEncoder | UserEncoder) -> list[UserVector]:
    return list(dict.fromkeys(part.needs.user for part in parts if part.needs.user))


def _concatenate(groups: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *groups)
