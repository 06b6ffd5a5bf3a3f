"""PP-Rec. Qi et al., "PP-Rec: News Recommendation with Personalized User Interest and Time-aware
News Popularity", 2021.

The layers are those of the authors' code. A news vector is two halves from twin encoders: one to
match with the user, and one to predict the article's popularity from.
"""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.data.signals.definitions import FEEDBACK, HOUR, MINUTE, OLDEST
from nnr_jax.models.attention import Importance, Pool, multi_head_attention
from nnr_jax.models.base import Article, Scorer, UserEncoder
from nnr_jax.models.layers import Dense, Dropout, Mask, Rows
from nnr_jax.models.multi_view import CATEGORIES, MultiViewEncoder
from nnr_jax.models.recipe import Recipe

CO_ATTENTION_HEADS = 5
POPULARITY_STEPS = 200
RECENCY_STEP, RECENCY_WIDTH = 2 * HOUR, 100
FIRST_CLICK_RATE_WEIGHT = 19.0


class PlainAttention(nn.Module):
    """Multi-head attention of queries over steps, with no bias and no output projection."""

    width: int
    heads: int

    @nn.compact
    def __call__(self, queries: Array, steps: Array, mask: Mask) -> Array:
        inner = self.heads * math.ceil(self.width / self.heads)
        query, key, value = (
            Dense(inner, use_bias=False, name=name)(inputs)
            for name, inputs in {"query": queries, "key": steps, "value": steps}.items()
        )
        return multi_head_attention(query, key, value, mask, self.heads)


class PpRecNewsEncoder(MultiViewEncoder):
    """Twin encoders. In each, words and entities attend to themselves and to each other."""

    views: tuple[str, ...] = ("title", "entities", "category")
    heads: int = 20
    category_width: int = 200

    @property
    def attending_views(self) -> list[str]:
        return [view for view in self.views if view in (*self.word_views, "entities")]

    @property
    def has_dropout_in_views(self) -> bool:
        return bool(self.attending_views) or any(view in CATEGORIES for view in self.views)

    @property
    def has_attention(self) -> bool:
        return bool(self.attending_views)

    @property
    def unused_settings(self) -> set[str]:
        return super().unused_settings - ({"heads"} if self.attending_views else set())

    @nn.compact
    def per_article(self, article: Article) -> Rows:
        # The twins share what a language model or precomputed vectors give.
        others = [view for view in self.views if view not in (*self.attending_views, *CATEGORIES)]
        shared = {view: self.read(view, article) for view in others}
        twins = [self.twin(role, article, shared) for role in ("matching", "popularity")]
        return jnp.concatenate(twins, axis=-1)

    def twin(self, role: str, article: Article, shared: dict[str, Array]) -> Rows:
        """One encoder's vector: a dense layer over its views' vectors."""
        tokens = {
            view: article[view] if view == "entities" else self.dropped(article[view])
            for view in self.attending_views
        }
        vectors = []
        for view in self.views:
            if view in tokens:
                other = "title" if view == "entities" else "entities"
                vectors.append(self.attended(f"{role}_{view}", tokens[view], tokens.get(other)))
            elif view in CATEGORIES:
                vectors.append(self.drop(article[view].vectors[:, 0]))
            else:
                vectors.append(shared[view])
        return Dense(self.width, name=f"{role}_merge")(jnp.concatenate(vectors, axis=-1))

    def dropped(self, tokens: Any) -> Any:
        return tokens._replace(vectors=self.drop(tokens.vectors))

    def attended(self, name: str, own: Any, other: Any) -> Rows:
        """A view's vector: self-attention beside attention over the other view, then pooling."""
        steps = [PlainAttention(self.width, self.heads, name=f"{name}_self")(own.vectors, *own)]
        if other is not None:
            co_attention = PlainAttention(self.width // 2, CO_ATTENTION_HEADS, name=f"{name}_co")
            steps.append(co_attention(own.vectors, *other))
        joined = Dense(self.width, name=f"{name}_dense")(jnp.concatenate(steps, axis=-1))
        # The authors' pooling has a dropout of its own.
        return self.attention(name, self.drop(self.drop(joined)), own.mask)


class PpRecScorer(Scorer):
    """A gate of the user's weighs the match against the candidate's popularity.

    Popularity is the last hour's click rate, plus a guess from the content and the recency. Each
    signal plays its part only if the run's protocol has it.
    """

    width: int = 256

    @nn.compact
    def per_pair(
        self,
        user: Rows,
        candidate: Rows,
        article_age: Array | None = None,
        click_rate_1h: Array | None = None,
    ) -> Array:
        half, width = user.shape[1] // 2, self.width
        interest, matching, content = user[:, :half], candidate[:, :half], candidate[:, half:]
        popularity = self.network("content", content, width, width, linear=width // 2)
        if article_age is not None:
            steps = jnp.expm1(article_age) * MINUTE / RECENCY_STEP
            recency = _embedded("recency", steps, OLDEST // RECENCY_STEP, RECENCY_WIDTH)
            both = jnp.concatenate([content, recency], axis=1)
            gate = nn.sigmoid(self.network("recency_gate", both, width // 2, width // 4, bias=True))
            by_recency = self.network("by_recency", recency, width // 4, width // 4)
            popularity = (1 - gate) * popularity + gate * by_recency
        if click_rate_1h is not None:
            start = nn.initializers.constant(FIRST_CLICK_RATE_WEIGHT)
            popularity += self.param("click_rate_weight", start, ()) * jnp.exp(click_rate_1h)
        match = (interest.astype(jnp.float32) * matching.astype(jnp.float32)).sum(axis=1)
        gate = nn.sigmoid(self.network("user_gate", interest, width // 4, bias=True))
        return 2 * (gate * match + (1 - gate) * popularity)

    def network(
        self, name: str, inputs: Rows, *widths: int, linear: int = 0, bias: bool = False
    ) -> Array:
        """A number for each row in fp32: tanh layers, then any linear layer, then the output."""
        for layer, width in enumerate(widths):
            inputs = jnp.tanh(Dense(width, name=f"{name}_{layer}")(inputs))
        if linear:
            inputs = Dense(linear, name=f"{name}_linear")(inputs)
        return Dense(1, use_bias=bias, name=f"{name}_output")(inputs)[:, 0].astype(jnp.float32)


class PpRecUserEncoder(UserEncoder):
    """Self-attention over the clicks, then attention that also sees how popular each was."""

    heads: int = 20
    query_width: int = 200
    dropout: float = 0.2

    @property
    def scorer(self) -> Scorer:
        return PpRecScorer(parent=None)

    @nn.compact
    def per_user(self, clicks: Array, mask: Mask, click_rate_week: Array | None = None) -> Rows:
        half = self.width // 2
        attention = PlainAttention(half, self.heads, name="self_attention")
        keys = steps = attention(clicks[..., :half], clicks[..., :half], mask)[..., :half]
        if click_rate_week is not None:
            rates = jnp.exp(click_rate_week[..., 0]) * POPULARITY_STEPS
            popularity = _embedded("popularity", rates, POPULARITY_STEPS, half)
            keys = jnp.concatenate([steps, popularity], axis=-1)
        logits = Importance(self.query_width, name="importance")(Dropout(self.dropout)(keys))
        # A user vector is as wide as a news vector, and has no use for the second half.
        return jnp.pad(Pool()(steps, logits, mask), ((0, 0), (0, self.width - half)))


def _embedded(name: str, steps: Array, count: int, width: int) -> Array:
    """A trained vector for each whole number of steps. The last of `count` takes any beyond it."""
    table = nn.Embed(count, width, embedding_init=nn.initializers.normal(0.03), name=name)
    return table(steps.astype(int).clip(0, count - 1))


PPREC = Recipe(
    "pprec", "PP-Rec", PpRecNewsEncoder(), PpRecUserEncoder(), batch_size=32, signals=FEEDBACK
)
