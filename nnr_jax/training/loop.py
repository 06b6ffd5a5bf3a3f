"""Trains a group of replicas, epoch by epoch."""

import collections
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np

from nnr_jax.batching.sampler import Sampler
from nnr_jax.models.build import Params, Pretrained
from nnr_jax.training.record import Record
from nnr_jax.training.replicas import compile_step, init_all, stack, step_all
from nnr_jax.training.step import Learner, Replica, State

Item = TypeVar("Item")
STEPS_AHEAD = 2


@dataclasses.dataclass(frozen=True)
class Trainer:
    """`on_step` gets each step's losses. `on_epoch` gets a seed's record and current weights."""

    learner: Learner
    sampler: Sampler
    pretrained: Pretrained
    epochs: int
    patience: int | None
    validate: Callable[[Params], dict[str, float]]
    on_step: Callable[[int, np.ndarray], None]
    on_epoch: Callable[[Record, Params], None]
    _shapes: set[tuple] = dataclasses.field(default_factory=set, init=False)

    def fit(self, replicas: Sequence[Replica], records: Sequence[Record]) -> None:
        """A finished seed stays in its group, unrecorded, so that no shape changes."""
        states = init_all(self.learner, self.pretrained, stack(replicas))
        for epoch in range(1, self.epochs + 1):
            active = [
                n for n, r in enumerate(records) if not r.is_finished(self.epochs, self.patience)
            ]
            if not active:
                return
            start = time.perf_counter()
            states, losses = self._run_epoch(states, [record.seed for record in records], epoch)
            seconds = time.perf_counter() - start
            for index in active:
                params = jax.tree.map(lambda array, index=index: array[index], states.params)
                row = {
                    "seed": records[index].seed,
                    "epoch": epoch,
                    "loss": _finite_mean(losses[:, index]),
                    **{f"valid_{name}": value for name, value in self.validate(params).items()},
                    "train_impressions": self.sampler.size,
                    "train_seconds": seconds,
                }
                records[index].epochs.append(row)
                self.on_epoch(records[index], params)

    def _run_epoch(self, states: State, seeds: list[int], epoch: int) -> tuple[State, np.ndarray]:
        losses: list[np.ndarray] = []
        in_flight: collections.deque[jax.Array] = collections.deque()

        def collect(leave: int) -> None:
            # Only older steps are awaited, so the device always has the next one queued.
            while len(in_flight) > leave:
                losses.append(np.asarray(in_flight.popleft()))
                self.on_step(epoch, losses[-1])

        for batches in _prepared_ahead(self.sampler.epoch(seeds, epoch)):
            arguments = (self.learner, self.sampler.articles.catalogue, states, batches)
            if (shape := tuple(map(np.shape, jax.tree.leaves(batches)))) not in self._shapes:
                self._shapes.add(shape)
                compile_step(*arguments)
            states, loss = step_all(*arguments)
            in_flight.append(loss)
            collect(leave=STEPS_AHEAD)
        collect(leave=0)
        return states, np.stack(losses)


def _finite_mean(losses: np.ndarray) -> float:
    """An fp16 step that overflowed was skipped, and so is its loss."""
    finite = losses[np.isfinite(losses)]
    return float(finite.mean()) if len(finite) else np.nan


def _prepared_ahead(items: Iterator[Item]) -> Iterator[Item]:
    with ThreadPoolExecutor(1) as worker:
        ready = collections.deque(worker.submit(next, items, None) for _ in range(STEPS_AHEAD))
        while (item := ready.popleft().result()) is not None:
            ready.append(worker.submit(next, items, None))
            yield item
