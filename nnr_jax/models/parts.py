"""The three parts of a model, and what they need together."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from nnr_jax.data.fields import stored_column
from nnr_jax.models.base import NewsEncoder, Scorer, UserEncoder, UserVector
from nnr_jax.models.hashing import CustomPart


@dataclasses.dataclass(frozen=True, eq=False)
class Parts:
    """A news encoder, a user encoder and a scorer.

    Two are equal if their code and settings are. So `jit` sees an edit to a function that a user's
    part calls, and a part may hold arrays.
    """

    news: NewsEncoder
    user: UserEncoder
    scorer: Scorer

    def __iter__(self) -> Iterator[Any]:
        return iter((self.news, self.user, self.scorer))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parts) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @functools.cached_property
    def _identity(self) -> tuple:
        return tuple((type(part).__module__, str(CustomPart.of(part))) for part in self)

    @functools.cached_property
    def personalised(self) -> bool:
        """Whether an article's vector depends on its reader or on the time."""
        return self.news.is_personalised

    @property
    def candidate_aware(self) -> bool:
        """Whether each candidate meets each click."""
        return self.user.needs.candidate or self.scorer.needs.clicks

    @property
    def timed(self) -> bool:
        return any(part.needs.time for part in self)

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The numeric article columns that the data must hold."""
        return tuple(sorted({stored_column(name) for part in self for name in part.needs.columns}))

    @property
    def pair_features(self) -> tuple[str, ...]:
        return self.scorer.needs.pair_features

    @functools.cached_property
    def user_vectors(self) -> list[UserVector]:
        """The distinct kinds of id vector that the encoders ask for."""
        return list(dict.fromkeys(part.needs.user for part in self if part.needs.user))
