"""DKN. Wang et al., "DKN: Deep Knowledge-Aware Network for News Recommendation", 2018."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from nnr_jax.models.attention import Pool
from nnr_jax.models.base import Article, Scorer, UserEncoder
from nnr_jax.models.layers import Convolution, Dense, Dropout, Mask, Rows
from nnr_jax.models.multi_view import MultiViewEncoder
from nnr_jax.models.recipe import Recipe


class DknNewsEncoder(MultiViewEncoder):
    """CNNs of every window up to `window`, over three channels that are aligned word by word.

    The channels are the word, its entity and that entity's context. Each CNN's maximum is kept.
    """

    views: tuple[str, ...] = ("title", "entities")
    window: int = 4
    dropout: float = 0.0
    word_width: int = 0

    @property
    def aligns_entities(self) -> bool:
        return "title" in self.word_views and "entities" in self.views

    @property
    def separate_views(self) -> tuple[str, ...]:
        return tuple(view for view in self.views if view != "entities" or not self.aligns_entities)

    @property
    def channels(self) -> dict[str, tuple[str, ...]]:
        """The fields that each text's CNNs read."""
        knowledge = ("word_entities", "word_contexts") if self.aligns_entities else ()
        return {
            view: (view, *knowledge) if view == "title" else (view,) for view in self.word_views
        }

    @property
    def fields(self) -> tuple[str, ...]:
        separate = [
            name for name in super().fields if name != "entities" or not self.aligns_entities
        ]
        return tuple(dict.fromkeys(sum(self.channels.values(), tuple(separate))))

    @property
    def table_fields(self) -> tuple[str, ...]:
        return () if self.dropout else sum(self.channels.values(), ())

    @property
    def has_attention(self) -> bool:
        return len(self.separate_views) > 1 or "entities" in self.separate_views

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
        return jnp.concatenate([tap.reshape(*vectors.shape[:-1], -1) for tap in taps], axis=-1)

    def read(self, view: str, article: Article) -> Array:
        if view not in self.channels:
            return super().read(view, article)
        mask, pooled = article[view].mask, []
        rest = functools.reduce(jnp.add, (article[name].vectors for name in self.channels[view]))
        for cnn in self.cnns(view):
            taps, rest = jnp.split(rest, [cnn.window * cnn.filters], axis=-1)
            features = nn.relu(cnn.combine(taps.reshape(*mask.shape, cnn.window, -1), mask))
            pooled.append(jnp.where(mask[..., None], features, 0).max(axis=1))
        return jnp.concatenate(pooled, axis=-1)

    def cnns(self, view: str) -> list[Convolution]:
        """A CNN for each window. Their filters add up to `width`."""
        return [
            Convolution(
                math.ceil((self.width + 1 - window) / self.window),
                window,
                centred=False,
                name=f"{view}_cnn_{window}",
            )
            for window in range(1, self.window + 1)
        ]


class DknScorer(Scorer):
    """One hidden layer over the candidate joined with the user's vector.

    The layer is the sum of a half for each, so the candidate's half runs once for each article.
    It starts as minus a distance between the two. From random weights, the mean that all news
    vectors share leaves each unit always on or always off, and the user then cancels in the loss.
    """

    hidden_width: int = 16

    def per_candidate(self, candidate: Rows) -> Array:
        kernel, bias, _ = self.weights(candidate.shape[-1])
        return candidate @ kernel[0] + bias[None]

    def per_pair(self, user: Rows, candidate: Array) -> Array:
        return self.finish(self.other_half(user) + candidate, user.shape[-1])

    def other_half(self, vectors: Array) -> Array:
        """The hidden layer's half for a user or a click."""
        return vectors @ self.weights(vectors.shape[-1])[0][1]

    def finish(self, halves: Array, width: int) -> Array:
        """The score, from the sum of the two halves of inputs of this width."""
        return nn.relu(halves).astype(jnp.float32) @ self.weights(width)[2].astype(jnp.float32)

    @nn.compact
    def weights(self, width: int) -> tuple[Array, Array, Array]:
        """The hidden layer's two kernels, its bias, and the output's weights."""
        units = (self.hidden_width,)
        return (
            self.param("kernel", _differences, width, self.hidden_width),
            self.param("bias", nn.initializers.zeros, units),
            self.param("output", nn.initializers.constant(-(self.hidden_width**-0.5)), units),
        )


def _differences(key: Array, width: int, units: int) -> Array:
    """Kernels with opposite halves, and units in opposite pairs: relu(d) + relu(-d) is |d|."""
    directions = nn.initializers.lecun_normal()(key, (width, (units + 1) // 2))
    half = jnp.concatenate([directions, -directions], axis=1)[:, :units]
    return jnp.stack([half, -half])


class DknUserEncoder(UserEncoder):
    """Attention over the clicks, by a network of (candidate, click) that is like the scorer."""

    hidden_width: int = 16
    dropout: float = 0.0

    @property
    def scorer(self) -> Scorer:
        return DknScorer(self.hidden_width, parent=None)

    def setup(self) -> None:
        self.drop = Dropout(self.dropout)
        self.network = DknScorer(self.hidden_width)
        self.pool = Pool()

    def per_click(self, clicks: Array) -> Any:
        clicks = self.drop(clicks)
        return clicks, self.network.other_half(clicks)

    def per_user(self, clicks: Any, mask: Mask) -> Any:
        return *clicks, mask

    def per_candidate(self, candidate: Rows) -> Array:
        return self.network.per_candidate(candidate)

    def per_pair(self, state: Any, candidate: Array) -> Rows:
        clicks, halves, mask = state
        logits = self.network.finish(halves + candidate[:, None], self.width)
        return self.pool(clicks, logits.astype(clicks.dtype), mask)


DKN = Recipe(
    "dkn", "DKN", DknNewsEncoder(), DknUserEncoder(), batch_size=256, scl_temperatures=(0.30, 0.18)
)
