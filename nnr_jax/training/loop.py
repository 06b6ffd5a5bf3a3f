"""Trains a group of replicas, epoch by epoch."""

import collections
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import jax
import numpy as np

from nnr_jax.batching.sampler import Sampler
from nnr_jax.models.build import Params
from nnr_jax.training import devices
from nnr_jax.training.record import Position, Record
from nnr_jax.training.replicas import all_finite, compile_step, select, step_all
from nnr_jax.training.step import Learner, State

Item = TypeVar("Item")
STEPS_AHEAD = 2


class Observer(Protocol):
    """Files, logs and progress bars live behind this."""

    def stepped(self, epoch: int, step: int, losses: np.ndarray) -> None: ...

    def recorded(self, index: int, params: Params) -> None: ...

    def wants_checkpoint(self, *, between_epochs: bool) -> bool: ...

    def checkpoint(self, states: State) -> None: ...


class Stepper:
    """Takes steps on batches that are prepared ahead, and counts the time spent compiling."""

    def __init__(self, learner: Learner, sampler: Sampler) -> None:
        self.learner, self.sampler = learner, sampler
        self.compile_seconds = 0.0
        self._shapes: set[tuple] = set()

    def epoch(
        self, states: State, seeds: Sequence[int], epoch: int, start: int = 0
    ) -> Iterator[tuple[State, jax.Array]]:
        """Each step's states and losses. A step uses up the states before it."""
        catalogue = devices.place(self.sampler.articles.catalogue, len(seeds))
        batches = self.sampler.epoch(seeds, epoch, start, devices.devices_each(len(seeds)))
        for placed in _prepared_ahead(map(devices.place_batches, batches)):
            arguments = (self.learner, catalogue, states, placed)
            if (shape := tuple(map(np.shape, jax.tree.leaves(placed)))) not in self._shapes:
                self._shapes.add(shape)
                jax.block_until_ready(states)
                started = time.perf_counter()
                compile_step(*arguments)
                self.compile_seconds += time.perf_counter() - started
            states, losses = step_all(*arguments)
            yield states, losses


@dataclasses.dataclass(frozen=True)
class Trainer:
    stepper: Stepper
    validate: Callable[[Params], dict[str, float]]
    observer: Observer

    def fit(self, states: State, records: Sequence[Record]) -> None:
        """Goes on from the records' common position.

        A finished seed stays in its group, unrecorded, so that no shape changes.
        """
        while not all(record.finished for record in records):
            if records[0].position.epoch:
                states = self._finish_epoch(states, records)
            for index, record in enumerate(records):
                if not record.finished:
                    params = select(states.params, index)
                    record.epochs.append(self._row(record, params, len(records)))
                    self.observer.recorded(index, params)
                record.position = Position(record.position.epoch + 1)
            is_over = all(record.finished for record in records)
            if is_over or self.observer.wants_checkpoint(between_epochs=True):
                self.observer.checkpoint(states)

    def _row(self, record: Record, params: Params, replicas: int) -> dict:
        # An fp16 step that overflowed was skipped, and so is its loss.
        losses = [loss for loss in record.position.losses if np.isfinite(loss)]
        return {
            "seed": record.seed,
            "epoch": record.position.epoch,
            "loss": float(np.mean(losses)) if losses and all_finite(params) else np.nan,
            **{f"valid_{name}": value for name, value in self.validate(params).items()},
            "train_impressions": self.stepper.sampler.size if record.position.epoch else 0,
            "train_seconds": record.position.seconds,
            "compile_seconds": record.position.compile_seconds,
            "replicas": replicas,
        }

    def _finish_epoch(self, states: State, records: Sequence[Record]) -> State:
        start, started = records[0].position, time.perf_counter()
        compiled_before = self.stepper.compile_seconds
        losses = [list(record.position.losses) for record in records]
        in_flight: collections.deque[jax.Array] = collections.deque()

        def collect(leave: int) -> None:
            while len(in_flight) > leave:
                latest = np.asarray(in_flight.popleft())
                for own, loss in zip(losses, latest.tolist(), strict=True):
                    own.append(loss)
                self.observer.stepped(start.epoch, len(losses[0]), latest)

        def catch_up() -> None:
            collect(leave=0)
            seconds = start.seconds + time.perf_counter() - started
            compiling = start.compile_seconds + self.stepper.compile_seconds - compiled_before
            for record, own in zip(records, losses, strict=True):
                record.position = Position(start.epoch, tuple(own), seconds, compiling)

        seeds = [record.seed for record in records]
        steps = self.stepper.epoch(states, seeds, start.epoch, len(start.losses))
        for states, loss in steps:
            in_flight.append(loss)
            # Only older steps are awaited, so the device always has the next one queued.
            collect(leave=STEPS_AHEAD)
            if self.observer.wants_checkpoint(between_epochs=False):
                catch_up()
                self.observer.checkpoint(states)
        catch_up()
        return states


def _prepared_ahead(items: Iterator[Item]) -> Iterator[Item]:
    worker = ThreadPoolExecutor(1)  # Its thread ends when this generator is dropped.
    ready = collections.deque(worker.submit(next, items, None) for _ in range(STEPS_AHEAD))
    while (item := ready.popleft().result()) is not None:
        ready.append(worker.submit(next, items, None))
        yield item
