"""Calls the user's own callbacks after each validation."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnr_jax.models.build import Params
from nnr_jax.training import hosts
from nnr_jax.training.loop import Callback, Loop
from nnr_jax.training.progress import SeedProgress, valid_metrics


@dataclasses.dataclass(frozen=True)
class Event:
    """One validation of one seed, as a callback gets it. A callback that returns True stops it.

    Attributes:
        seed: The seed.
        epoch: How many epochs it has trained. Within an epoch this is a fraction, such as 1.25.
        step: How many steps it has taken.
        metrics: The validation metrics, by name.
        train_loss: The mean loss of the steps since the last validation.
        name: In a study, the name of its cell.
        params: Its weights.
    """

    seed: int
    epoch: float
    step: int
    metrics: dict[str, float]
    train_loss: float
    name: str
    params: Params = dataclasses.field(repr=False, compare=False)


EventHandler = Callable[[Event], Any]


class EventCallback(Callback):
    """Gives each validation to the user's functions, on the first process alone."""

    def __init__(self, handlers: Sequence[EventHandler]) -> None:
        self._handlers = handlers

    def on_validation(self, loop: Loop, seed: SeedProgress, params: Params) -> None:
        row = seed.epochs[-1]
        event = Event(
            seed=seed.seed,
            epoch=row["epoch"],
            step=loop.steps_done,
            metrics=valid_metrics(row),
            train_loss=row["loss"],
            name=seed.label,
            params=params,
        )
        if self._handlers:
            seed.stopped = hosts.on_main_process(lambda: self._asks_to_stop(event))

    def _asks_to_stop(self, event: Event) -> bool:
        # Only True counts: a logger may well return some number or object.
        answers = [handler(event) for handler in self._handlers]
        return any(answer is True or answer is np.True_ for answer in answers)
