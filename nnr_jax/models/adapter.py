"""Makes a part of a plain Linen module, whose `__call__` names its inputs as a part's does."""

from typing import Any

import flax.linen as nn

from nnr_jax.models.base import NewsEncoder, Scorer, UserEncoder
from nnr_jax.models.calling import arguments_of
from nnr_jax.models.hashing import CustomPart, name_of


class _Adapter(nn.Module):
    """Forwards every call to the module in `custom`, a `CustomPart`."""

    custom: Any = CustomPart()

    @property
    def class_name(self) -> str:
        return name_of(self.custom)

    @property
    def is_shipped(self) -> bool:
        return False

    @property
    def inputs(self) -> dict[str, bool]:
        return arguments_of(self.custom.part.__call__)

    def setup(self) -> None:
        self.part = self.custom.part

    def __call__(self, *arguments: Any, **inputs: Any) -> Any:
        return self.part(*arguments, **inputs)


class NewsAdapter(_Adapter, NewsEncoder):
    """A plain module as a news encoder."""


class UserAdapter(_Adapter, UserEncoder):
    """A plain module as a user encoder. `user_width` is that of its input `user`."""

    user_width: int = 50

    @property
    def unused_settings(self) -> set[str]:
        return set() if self.needs.user else {"user_width"}


class ScorerAdapter(_Adapter, Scorer):
    """A plain module as a scorer."""
