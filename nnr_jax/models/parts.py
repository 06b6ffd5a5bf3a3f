"""The parts of a model, and what they need together."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from nnr_jax.data.fields import CATEGORY_INDEX, stored_column
from nnr_jax.data.signals.spec import SignalSpec
from nnr_jax.models.base import NewsEncoder, Scorer, UserEncoder, UserVector
from nnr_jax.models.hashing import CustomPart
from nnr_jax.models.signal_head import SignalHead


@dataclasses.dataclass(frozen=True, eq=False)
class Parts:
    """A news encoder, a user encoder and a scorer, and any signals with the head that adds them.

    Two are equal if their code and settings are. So `jit` sees an edit to a function that a user's
    part calls, and a part may hold arrays.
    """

    news: NewsEncoder
    user: UserEncoder
    scorer: Scorer
    signals: SignalSpec = dataclasses.field(default_factory=SignalSpec)
    head: SignalHead | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.news, self.user, self.scorer))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parts) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @functools.cached_property
    def _identity(self) -> tuple:
        parts = ((type(part).__module__, str(CustomPart.of(part))) for part in self)
        return *parts, self.signals.inputs, self.head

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
        named = {stored_column(name) for part in self for name in self.article_columns(part)}
        return tuple(sorted(named | {CATEGORY_INDEX} if self.head else named))

    def article_columns(self, part: Any) -> tuple[str, ...]:
        """The numeric article columns that a part names."""
        signals = self.signals_of(part)
        return tuple(name for name in part.needs.columns if name not in signals)

    def signals_of(self, part: Any) -> tuple[str, ...]:
        """The signals that a part names: a scorer the candidate's, a user encoder the clicks'."""
        if isinstance(part, NewsEncoder):
            return ()
        offered = self.signals.inputs if isinstance(part, Scorer) else self.signals.names
        return tuple(name for name in part.inputs if name in offered)

    @functools.cached_property
    def click_signals(self) -> tuple[str, ...]:
        return self.signals_of(self.user)

    @property
    def pair_features(self) -> tuple[str, ...]:
        return self.scorer.needs.pair_features

    @functools.cached_property
    def user_vectors(self) -> list[UserVector]:
        """The distinct kinds of id vector that the encoders ask for."""
        return list(dict.fromkeys(part.needs.user for part in self if part.needs.user))
