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
from nnr_jax.training.record import Position, Record
from nnr_jax.training.replicas import compile_step, select, step_all
from nnr_jax.training.step import Learner, State

Item = TypeVar("Item")
STEPS_AHEAD = 2


class Observer(Protocol):
    """Files, logs and progress bars live behind this."""

    def stepped(self, epoch: int, losses: np.ndarray) -> None: ...

    def recorded(self, record: Record) -> None: ...

    def wants_checkpoint(self) -> bool: ...

    def checkpoint(self, records: Sequence[Record], states: State) -> None: ...


@dataclasses.dataclass(frozen=True)
class Trainer:
    learner: Learner
    sampler: Sampler
    validate: Callable[[Params], dict[str, float]]
    observer: Observer
    _shapes: set[tuple] = dataclasses.field(default_factory=set, init=False)

    def fit(self, states: State, records: Sequence[Record]) -> None:
        """Goes on from the records' common position.

        A finished seed stays in its group, unrecorded, so that no shape changes.
        """
        while not all(record.finished for record in records):
            states = self._finish_epoch(states, records)
            for index, record in enumerate(records):
                if not record.finished:
                    self._record_epoch(record, select(states.params, index))
                record.position = Position(record.position.epoch + 1)
            self.observer.checkpoint(records, states)

    def _record_epoch(self, record: Record, params: Params) -> None:
        # An fp16 step that overflowed was skipped, and so is its loss.
        losses = [loss for loss in record.position.losses if np.isfinite(loss)]
        healthy = losses and all(
            np.isfinite(a).all() for a in jax.tree.leaves(jax.device_get(params))
        )
        record.epochs.append(
            {
                "seed": record.seed,
                "epoch": record.position.epoch,
                "loss": float(np.mean(losses)) if healthy else np.nan,
                **{f"valid_{name}": value for name, value in self.validate(params).items()},
                "train_impressions": self.sampler.size,
                "train_seconds": record.position.seconds,
            }
        )
        self.observer.recorded(record)

    def _finish_epoch(self, states: State, records: Sequence[Record]) -> State:
        start, started = records[0].position, time.perf_counter()
        losses = [list(record.position.losses) for record in records]
        in_flight: collections.deque[jax.Array] = collections.deque()

        def collect(leave: int) -> None:
            while len(in_flight) > leave:
                latest = np.asarray(in_flight.popleft())
                for own, loss in zip(losses, latest.tolist(), strict=True):
                    own.append(loss)
                self.observer.stepped(start.epoch, latest)

        def catch_up() -> None:
            collect(leave=0)
            seconds = start.seconds + time.perf_counter() - started
            for record, own in zip(records, losses, strict=True):
                record.position = Position(start.epoch, tuple(own), seconds)

        seeds = [record.seed for record in records]
        for batches in _prepared_ahead(self.sampler.epoch(seeds, start.epoch, len(start.losses))):
            arguments = (self.learner, self.sampler.articles.catalogue, states, batches)
            if (shape := tuple(map(np.shape, jax.tree.leaves(batches)))) not in self._shapes:
                self._shapes.add(shape)
                compile_step(*arguments)
            states, loss = step_all(*arguments)
            in_flight.append(loss)
            # Only older steps are awaited, so the device always has the next one queued.
            collect(leave=STEPS_AHEAD)
            if self.observer.wants_checkpoint():
                catch_up()
                self.observer.checkpoint(records, states)
        catch_up()
        return states


def _prepared_ahead(items: Iterator[Item]) -> Iterator[Item]:
    with ThreadPoolExecutor(1) as worker:
        ready = collections.deque(worker.submit(next, items, None) for _ in range(STEPS_AHEAD))
        while (item := ready.popleft().result()) is not None:
            ready.append(worker.submit(next, items, None))
            yield item
