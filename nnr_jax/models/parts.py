"""What a recommender expects of its parts.

Every method is a plain function of padded arrays. The stages say how often each piece of work
runs: once per distinct article, once per user, or once per pair of user and candidate.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
from jax import Array

# Tokens for each field, and an array for each numeric column.
Article = Mapping[str, Any]
# The collection in which a part sows an auxiliary loss, as a value for each of its rows.
LOSSES = "losses"


@dataclasses.dataclass(frozen=True)
class UserVector:
    """A trained vector for each user id. Parts that ask for the same width share its table.

    Users unseen in training get zeros, and so do training users at the rate `forget`.
    """

    width: int
    forget: float
    dropout: float = 0.0
    scale: float = 0.0

    @property
    def name(self) -> str:
        return f"users_{self.width}"


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a part asks of the data and the batches.

    `time`, `columns` and a scorer's `clicks` and `mask` come as keywords, to those that ask.
    A user encoder gets the clicks' columns in `__call__`, and the candidate's in `attend`.
    """

    fields: tuple[str, ...] = ()
    category_width: int = 0
    # Fields whose `per_token` draws no dropout, so that it may run on their table instead.
    by_table: tuple[str, ...] = ()
    user: UserVector | None = None
    candidate: bool = False
    clicks: bool = False
    time: bool = False
    columns: tuple[str, ...] = ()


class NewsEncoder(nn.Module):
    """Article fields → a vector of `output_width`.

    One that needs a user vector or the time returns any state, and finishes in `personalize`.
    """

    @property
    def needs(self) -> Needs:
        raise NotImplementedError

    @property
    def output_width(self) -> int:
        raise NotImplementedError

    @nn.nowrap
    def sized(self, tables: Mapping[str, int], columns: Mapping[str, int]) -> "NewsEncoder":
        """For an encoder that must know the widths of its inputs ahead."""
        return self

    def per_token(self, field: str, vectors: Array) -> Array:
        """What `__call__` gets for each token: work that depends on the token alone."""
        return vectors

    def __call__(self, article: Article) -> Any:
        raise NotImplementedError

    def per_user(self, user: Any) -> Any:
        return user

    def personalize(self, state: Any, user: Any) -> Array:
        raise NotImplementedError


class UserEncoder(nn.Module):
    """Clicks, oldest first and then padding → a vector of the news encoder's `width`.

    An encoder that needs the candidate returns any state instead, and finishes in `attend`.
    """

    width: int = 0

    @property
    def needs(self) -> Needs:
        return Needs()

    def per_click(self, news: Array) -> Any:
        """What `__call__` gets for each click: work that depends on the article alone."""
        return news

    def __call__(self, clicks: Any, mask: Array, user: Array | None) -> Any:
        raise NotImplementedError

    def per_candidate(self, news: Array) -> Any:
        """What `attend` gets for each candidate."""
        return news

    def attend(self, state: Any, candidate: Any, **columns: Array) -> Array:
        raise NotImplementedError


class Scorer(nn.Module):
    """A user vector and a candidate → an fp32 score."""

    @property
    def needs(self) -> Needs:
        return Needs()

    def per_candidate(self, news: Array) -> Any:
        """What `__call__` gets for each candidate."""
        return news

    def __call__(self, user: Array, candidate: Any) -> Array:
        raise NotImplementedError
