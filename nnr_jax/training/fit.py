"""Brings seeds to the end of their training, in groups that fit, going on from checkpoints."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from nnr_jax.notes import say
from nnr_jax.training import devices
from nnr_jax.training.callbacks.events import EventCallback, EventHandler
from nnr_jax.training.callbacks.progress_bar import ProgressCallback
from nnr_jax.training.callbacks.saving import CheckpointCallback
from nnr_jax.training.callbacks.tensorboard import TensorBoardCallback
from nnr_jax.training.checkpoints import Checkpoints
from nnr_jax.training.loop import Loop, Validate
from nnr_jax.training.memory import replicas_at_once
from nnr_jax.training.progress import SeedProgress
from nnr_jax.training.replicas import Stepper, abstract_states, init_all, stack
from nnr_jax.training.step import Model, State


def fit(
    stepper: Stepper,
    validate: Validate,
    seeds: Sequence[SeedProgress],
    checkpoints: Mapping[Path, Checkpoints],
    *,
    at_once: int | None,
    checkpoint_minutes: float,
    handlers: Sequence[EventHandler] = (),
) -> None:
    """Trains until every seed is finished. `checkpoints` has those of each seed's workdir."""
    unfinished = [seed for seed in seeds if not seed.finished]
    if not unfinished:
        return
    under_way = [
        checkpoints[seed.workdir] for seed in unfinished if checkpoints[seed.workdir].has(seed.seed)
    ]
    for stored in dict.fromkeys(under_way):
        say(f"going on from the checkpoint in {stored.workdir}")

    with contextlib.ExitStack() as callbacks:
        progress = callbacks.enter_context(ProgressCallback(seeds, stepper.sampler))
        # The stored size is kept while a seed is under way, since other groups round differently.
        at_once = at_once or (under_way[0].seeds_at_once if under_way else None)
        at_once = at_once or replicas_at_once(stepper, [seed.replica for seed in unfinished])
        if at_once < len(seeds):
            say(f"training {at_once} of the {len(seeds)} replicas at a time")
        events, logs = EventCallback(handlers), callbacks.enter_context(TensorBoardCallback())
        saving = callbacks.enter_context(
            CheckpointCallback(checkpoints, at_once, checkpoint_minutes)
        )
        for group in list(_unfinished_groups(seeds, at_once)):
            states = _states(stepper.model, group, checkpoints)
            loop = Loop(stepper, validate, group, states, [events, progress, logs, saving])
            loop.run()
            del loop, states  # Frees this group's memory before the next one takes its own.


def _unfinished_groups(seeds: Sequence[SeedProgress], at_once: int) -> Iterator[list[SeedProgress]]:
    """Groups of up to `at_once` neighbours. Seeds train together only from the same step."""
    for _, level in itertools.groupby(
        seeds, lambda seed: (seed.position.epoch, len(seed.position.losses))
    ):
        while group := list(itertools.islice(level, at_once)):
            if not all(seed.finished for seed in group):
                yield group


def _states(
    model: Model, group: Sequence[SeedProgress], checkpoints: Mapping[Path, Checkpoints]
) -> State:
    """The group's stored states, or else their first."""
    replicas = [seed.replica for seed in group]
    if not checkpoints[group[0].workdir].has(group[0].seed):
        return init_all(model, replicas)
    like = abstract_states(model, replicas)._replace(replica=None)  # type: ignore[arg-type]
    stored = [checkpoints[seed.workdir].state(seed.seed, like) for seed in group]
    states = jax.tree.map(lambda *arrays: np.stack(arrays), *stored)
    return devices.place(states._replace(replica=stack(replicas)), len(group), devices.REPLICAS)
