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
from nnr_jax.models.parts import Needs, NewsEncoder, Scorer, UserEncoder, UserVector


class Items(NamedTuple):
    """News vectors, their numeric columns, and what each role makes of them, if anything."""

    vectors: Array
    columns: dict[str, Array]
    roles: dict[str, Any]

    def take(self, role: str, rows: Any) -> Any:
        return gather(self.roles.get(role, self.vectors), rows)


class Scored(NamedTuple):
    """For each pair: its fp32 score, and the user's and the candidate's vector."""

    scores: Array
    users: Array
    candidates: Array


class Recommender(nn.Module):
    """Whatever draws dropout runs group by group, so that one group's padding moves no other's."""

    news_encoder: NewsEncoder
    user_encoder: UserEncoder
    scorer: Scorer
    tables: tuple[Table, ...]
    column_widths: tuple[tuple[str, int], ...] = ()
    dtype: DTypeLike = jnp.float32

    @property
    def personalised(self) -> bool:
        return self.news_encoder.needs.user is not None or self.news_encoder.needs.time

    @property
    def candidate_aware(self) -> bool:
        return self.user_encoder.needs.candidate or self.scorer.needs.clicks

    @property
    def timed(self) -> bool:
        return any(part.needs.time for part in (self.news_encoder, self.user_encoder, self.scorer))

    def setup(self) -> None:
        self.embeddings = Embeddings(self.tables)

    @nn.nowrap
    def variables_for(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """What to pass to `apply`: the fp32 parameters, with all but the tables cast to `dtype`."""
        layers = {name: part for name, part in params.items() if name != "embeddings"}
        return {"params": {**params, **jax.tree.map(lambda it: it.astype(self.dtype), layers)}}

    def __call__(self, catalogue: Catalogue, batch: Batch) -> Scored:
        """The batch's pairs, one history group after another."""
        groups = list(map(catalogue.take, batch.articles, catalogue.lengths))
        worked = {}
        for name in self.news_encoder.needs.by_table:
            table = VOCABULARY_OF[name]
            rows = len(self.embeddings.rows[table]) + len(catalogue.frozen.get(table, ()))
            if rows < sum(fields[name].size for fields in groups):
                worked[name] = self._tokens(name, jnp.arange(rows), catalogue.frozen)
        encoded = [self.encode_news(fields, catalogue.frozen, worked) for fields in groups]
        return self.score(self.join(encoded), batch)

    def encode_news(
        self, fields: Mapping[str, Any], frozen: Mapping[str, Any], worked: dict | None = None
    ) -> Any:
        """All that can be known of one group's articles without a user.

        `worked` holds the result of `per_token` for a field's whole table.
        """
        article = dict(fields)
        for name in self.news_encoder.needs.fields:
            ids, table = jnp.asarray(fields[name]), (worked or {}).get(name)
            vectors = self._tokens(name, ids, frozen) if table is None else gather(table, ids)
            article[name] = Tokens(vectors, ids != PADDING)
        passed_on = (*self.user_encoder.needs.columns, *self.scorer.needs.columns)
        encoded = self.news_encoder(article), {name: fields[name] for name in passed_on}
        return encoded if self.personalised else self.items(*encoded)

    def _tokens(self, field: str, ids: Array, frozen: Mapping[str, Any]) -> Array:
        table = VOCABULARY_OF[field]
        vectors = self.embeddings(table, ids, frozen.get(table)).astype(self.dtype)
        return self.news_encoder.per_token(field, vectors)

    @nn.nowrap
    def join(self, groups: Sequence[Any]) -> Any:
        """States that await a user keep their groups, since their lengths differ."""
        return tuple(groups) if self.personalised else concatenate(groups)

    def score(self, news: Any, batch: Batch) -> Scored:
        user_vectors = [self.user_vectors(users.ids) for users in batch.users]
        items = news
        if self.personalised:
            times = [users.times for users in batch.users]
            readers = concatenate(list(map(self.readers, user_vectors, times)))
            items = concatenate(
                [
                    self.personalize(gather(state, articles), gather(readers, users))
                    for state, (articles, users) in zip(news, batch.mentions, strict=True)
                ]
            )
        groups = zip(batch.users, batch.pairs, user_vectors, strict=True)
        return concatenate([self.score_group(items, *group) for group in groups])

    def items(self, vectors: Array, columns: dict[str, Any]) -> Items:
        vectors, encoder = vectors.astype(self.dtype), self.user_encoder
        roles = {"scored": self.scorer.per_candidate(vectors), "click": encoder.per_click(vectors)}
        if encoder.needs.candidate:
            roles["candidate"] = encoder.per_candidate(vectors)
        return Items(
            vectors, columns, {role: it for role, it in roles.items() if it is not vectors}
        )

    def readers(self, user_vectors: dict, times: Any) -> Any:
        """What a personalising news encoder makes of each user."""
        needs = self.news_encoder.needs
        extras = {"time": times} if needs.time else {}
        return self.news_encoder.per_user(user_vectors.get(needs.user), **extras)

    def personalize(self, encoded: Any, readers: Any) -> Items:
        state, columns = encoded
        return self.items(self.news_encoder.personalize(state, readers), columns)

    def score_group(self, items: Items, users: Users, pairs: Pairs, user_vectors: dict) -> Scored:
        encoder, scorer, mask = self.user_encoder, self.scorer, jnp.asarray(users.mask)
        encoded = encoder(
            items.take("click", users.clicks),
            mask,
            user_vectors.get(encoder.needs.user),
            **_extras(encoder.needs, users.times, items, users.clicks),
        )
        user = gather(encoded, pairs.users)
        if encoder.needs.candidate:
            columns = _columns(encoder.needs, items, pairs.candidates)
            user = encoder.attend(user, items.take("candidate", pairs.candidates), **columns)
        extras = _extras(scorer.needs, gather(users.times, pairs.users), items, pairs.candidates)
        if scorer.needs.clicks:
            clicks = gather(items.vectors, gather(users.clicks, pairs.users))
            extras.update(clicks=clicks, mask=mask[pairs.users])
        scores = scorer(user, items.take("scored", pairs.candidates), **extras)
        return Scored(scores.astype(jnp.float32), user, gather(items.vectors, pairs.candidates))

    @nn.compact
    def user_vectors(self, ids: Any) -> dict[UserVector | None, Array]:
        vectors: dict = {}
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


def _extras(needs: Needs, times: Any, items: Items, rows: Any) -> dict[str, Any]:
    return _columns(needs, items, rows) | ({"time": times} if needs.time else {})


def _columns(needs: Needs, items: Items, rows: Any) -> dict[str, Any]:
    return {name: gather(items.columns[name], rows) for name in needs.columns}


def concatenate(groups: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *groups)
