"""Which signals a run has, and where each lies in the rows that models read."""

import dataclasses
import functools

from nnr_jax.data.log import Log
from nnr_jax.data.pair_features import PAIR_FEATURES
from nnr_jax.data.signals.definitions import EXPOSURE, FEEDBACK, NONE, SHIPPED, Signal, parse_count
from nnr_jax.data.signals.events import PUBLISHED, Events
from nnr_jax.errors import InputError

DEFAULT_DELAY = 60
# The input that holds all of a candidate's signals, and then the same less their list's mean.
SIGNALS, RELATIVE = "signals", "relative_"
# These follow from an impression's own list and history.
LIST_SIZE, CATEGORY_MATCH = OF_THE_IMPRESSION = ("list_size", "category_match")
BUILT_IN_KEYS = ("user", "article", "category", "subcategory")
# A user's own names must differ from those by which parts ask for other inputs.
RESERVED: tuple[str, ...] = (*BUILT_IN_KEYS, *PAIR_FEATURES, PUBLISHED, SIGNALS, "category_index")
RESERVED += ("candidate", "clicks", "mask", "time", "impression", "clicked", "train", "training")


@dataclasses.dataclass(frozen=True)
class SignalSpec:
    """The settings of a run's signals.

    Attributes:
        protocol: One of `PROTOCOLS`.
        delay: The seconds that pass before a click is known.
        counts: The user's own signals, as `count` describes them.
        context: The numeric columns of an impression that models may read.
    """

    protocol: str = NONE
    delay: int = DEFAULT_DELAY
    counts: tuple[str, ...] = ()
    context: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        taken = {*RESERVED, *SHIPPED, *OF_THE_IMPRESSION}
        for name in (*(name for name, _ in map(parse_count, self.counts)), *self.context):
            if name in taken or name.startswith(RELATIVE):
                raise InputError(
                    f"a count or a context column cannot be named {name!r}; it is taken"
                )
            taken.add(name)
        for name, signal in self.counted.items():
            if (signal.protocol, self.protocol) == (FEEDBACK, EXPOSURE):
                raise InputError(f"{name} counts clicks, which needs signals=feedback")

    def __bool__(self) -> bool:
        return self.protocol != NONE

    @functools.cached_property
    def counted(self) -> dict[str, Signal]:
        """The signals that are counted from earlier impressions."""
        allowed = (EXPOSURE, self.protocol)
        shipped = {name: signal for name, signal in SHIPPED.items() if signal.protocol in allowed}
        return shipped | dict(map(parse_count, self.counts)) if self else {}

    @property
    def names(self) -> tuple[str, ...]:
        """All of a candidate's signals."""
        return (*self.counted, *OF_THE_IMPRESSION) if self else ()

    @property
    def columns(self) -> tuple[str, ...]:
        """What the input `SIGNALS` holds."""
        return (*self.names, *(RELATIVE + name for name in self.names))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names that a scorer may ask for."""
        return (SIGNALS, *self.columns, *self.context) if self else ()

    @property
    def needed_context(self) -> tuple[str, ...]:
        """The context columns that models read, and those that counts go by."""
        keys = (key for signal in self.counted.values() for key in signal.by)
        return tuple(dict.fromkeys((*self.context, *(k for k in keys if k not in BUILT_IN_KEYS))))

    def events_of(self, log: Log) -> Events:
        """What this protocol may know of a log, and of the impressions that were left out of it."""
        if self.protocol == FEEDBACK and not log.labelled:
            raise InputError(
                f"signals=feedback counts the clicks of earlier impressions, but {log} has no "
                "labels; for such a log, train with signals=exposure"
            )
        own = Events.of(log, self.needed_context, with_clicks=self.protocol == FEEDBACK)
        return Events.concatenate([own, self.events_of(log.left_out)]) if log.left_out else own


def describe_protocol(protocol: str, delay: int | None) -> str:
    """The protocol as results state it."""
    return f"{protocol} after {delay} s" if protocol == FEEDBACK else protocol
