"""What news encoders, user encoders and scorers have in common."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import flax.linen as nn

from nnr_jax.errors import InputError
from nnr_jax.models.calling import inputs_of, naming_errors, takes_any_keyword

# The collection in which a part sows an auxiliary loss, as a value for each of its rows.
LOSSES = "losses"
# Fields that are filled in from the data or from the other parts, and so are not settings.
FILLED_IN = ("word_width", "category_count", "bert", "custom")
# A method may name any of these to learn whether it is training.
MODES = ("train", "training", "deterministic")


class Part(nn.Module):
    """A module of a recommender. Each of its methods asks for an input by naming it.

    A part that defines `__call__` runs as a whole. One that defines stages instead is faster,
    since each stage runs as seldom as it can. Its inherited `__call__` chains the stages, so a
    subclass may override either.
    """

    # What messages call this kind of part.
    ROLE: ClassVar[str]
    # Each stage, and how many of its first arguments are passed by position.
    STAGES: ClassVar[dict[str, int]]

    @property
    def class_name(self) -> str:
        return type(self).__name__

    @property
    def description(self) -> str:
        """How messages refer to this part."""
        return f"the {self.ROLE} {self.class_name}"

    @property
    def is_shipped(self) -> bool:
        return type(self).__module__.startswith("nnr_jax.")

    @property
    def has_stages(self) -> bool:
        return any(self.overrides(stage) for stage in self.STAGES)

    @property
    def runs_in_stages(self) -> bool:
        return not self.overrides("__call__")

    @property
    def passes_keywords_on(self) -> bool:
        """Whether every `__call__` on the way to the stages takes `**inputs`."""
        classes = [cls for cls in type(self).__mro__ if "__call__" in vars(cls)]
        return all(takes_any_keyword(cls.__call__) for cls in classes)

    @property
    def inputs(self) -> dict[str, bool]:
        """The names of the inputs that this part asks for, and whether each is required."""
        named = inputs_of(type(self), "__call__")
        if self.passes_keywords_on:
            for stage, positional in self.STAGES.items():
                named = inputs_of(type(self), stage, positional) | named
        return named

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that a config can set, with their values."""
        names = [field.name for field in dataclasses.fields(self) if field.init]
        hidden = ("parent", "name", *FILLED_IN)
        return {name: getattr(self, name) for name in names if name not in hidden}

    @property
    def unused_settings(self) -> set[str]:
        """The settings that have no effect, given the others."""
        return set()

    @nn.nowrap
    def overrides(self, method: str) -> bool:
        """Whether a method differs from that of `NewsEncoder`, `UserEncoder` or `Scorer`."""
        base = next(cls for cls in type(self).__mro__ if Part in cls.__bases__)
        return getattr(type(self), method) is not getattr(base, method)

    @nn.nowrap
    def require(self, names: Iterable[str], offered: Mapping[str, Any]) -> None:
        if missing := [name for name in names if name not in offered]:
            raise InputError(
                f"{self.description} needs the input `{missing[0]}`; if your `__call__` calls its "
                "parent's, let it take `**inputs` and pass them on"
            )

    @nn.nowrap
    def run(self, method: str, offered: Mapping[str, Any], *arguments: Any) -> Any:
        """Calls a method with these arguments, and with the offered inputs that it names."""
        is_training = self.has_rng("dropout")
        modes = {"train": is_training, "training": is_training, "deterministic": not is_training}
        offered, is_whole = {**offered, **modes}, method == "__call__"
        named = self.inputs if is_whole else inputs_of(type(self), method, len(arguments))
        self.require([name for name in named if named[name]], offered)
        given = {name: offered[name] for name in named if name in offered}
        shown = {f"argument {n}": value for n, value in enumerate(arguments, 1)} | given
        # A fault in a shipped part is a bug, which deserves its traceback.
        with (
            contextlib.nullcontext() if self.is_shipped else naming_errors(self.description, shown)
        ):
            return getattr(self, method)(*arguments, **given)


def other_inputs(part: Part, known: tuple[str, ...]) -> tuple[str, ...]:
    """The required inputs that are not among the known ones. Those are numeric columns."""
    inputs = part.inputs
    return tuple(name for name in inputs if inputs[name] and name not in (*known, *MODES))
