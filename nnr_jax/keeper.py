"""Watches a group of replicas train: shows progress, writes logs and decides when to save."""

import dataclasses
import time
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from nnr_jax.batching.sampler import Sampler
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.display import Display, Meter
from nnr_jax.interrupts import Interrupts
from nnr_jax.models.build import Params
from nnr_jax.storage.checkpoints import Snapshot
from nnr_jax.storage.tensorboard import Board
from nnr_jax.storage.workdir import Workdir
from nnr_jax.training import hosts
from nnr_jax.training.record import Goal, Record
from nnr_jax.training.replicas import select
from nnr_jax.training.step import Replica, State

# An epoch's end is saved unless saving would then take more than this share of the time.
MOST_SAVING = 0.05
STEPS_BETWEEN_POLLS = 16


class Job:
    """One run's seeds. `label` tells it from the runs that it trains beside."""

    def __init__(
        self, config: ConfigDict, store: Workdir, goals: Mapping[int, Goal], label: str = ""
    ) -> None:
        self.config, self.store, self.label = config, store, label
        self.checkpoints = store.checkpoints()
        self.records = [self.checkpoints.record(seed, goal) for seed, goal in goals.items()]

    def start(self, vocabularies: Mapping[str, Vocabulary]) -> None:
        self.store.save_vocabularies(vocabularies)
        self.store.save_history(self.records)

    def save(self, snapshots: Sequence[Snapshot], at_once: int) -> None:
        self.checkpoints.save(snapshots, at_once)
        hosts.led(lambda: self.store.save_history(self.records))


@dataclasses.dataclass
class Member:
    job: Job
    record: Record
    replica: Replica
    unsaved_best: Params | None = None


@dataclasses.dataclass
class SaveClock:
    longest_wait: float
    interrupts: Interrupts
    last_end: float = dataclasses.field(default_factory=time.monotonic)
    last_duration: float = 0.0
    polls: int = 0

    def is_due(self, *, between_epochs: bool) -> bool:
        self.polls += 1
        # Asking the other processes stalls the device.
        if jax.process_count() > 1 and not between_epochs and self.polls % STEPS_BETWEEN_POLLS:
            return False
        waited = time.monotonic() - self.last_end
        is_cheap = between_epochs and self.last_duration <= MOST_SAVING * waited
        is_due = is_cheap or waited >= self.longest_wait or self.interrupts.received is not None
        return bool(hosts.highest(is_due))

    def saved(self, started: float) -> None:
        self.last_end = time.monotonic()
        self.last_duration = self.last_end - started


class Keeper:
    """The training loop's observer."""

    def __init__(
        self,
        group: Sequence[Member],
        at_once: int,
        sampler: Sampler,
        clock: SaveClock,
        display: Display,
        meter: Meter,
    ) -> None:
        self._group, self._at_once, self._sampler = group, at_once, sampler
        self._clock, self._display, self._meter = clock, display, meter
        position = group[0].record.position
        done = self._count(position.epoch, len(position.losses))
        self._boards = [
            Board(member.job.store.path / "tensorboard" / f"seed_{member.record.seed}", done)
            for member in (group if hosts.is_leader() else ())
        ]

    def stepped(self, epoch: int, step: int, losses: np.ndarray) -> None:
        epochs = max(member.record.goal.epochs for member in self._group)
        impressions = len(losses) * self._sampler.size / self._sampler.steps_per_epoch
        self._meter.step(f"epoch {epoch}/{epochs}", impressions, losses)
        for board, member, loss in zip(self._boards, self._group, losses.tolist(), strict=False):
            if not member.record.finished:
                board.scalars(self._count(epoch, step), {"train/loss": loss})

    def recorded(self, index: int, params: Params) -> None:
        member = self._group[index]
        row = member.record.epochs[-1]
        if member.record.best_epoch == row["epoch"]:
            member.unsaved_best = params
        self._display.epoch(member.record, member.job.label)
        valid = {key.replace("_", "/", 1): row[key] for key in row if key.startswith("valid_")}
        if self._boards:
            self._boards[index].scalars(self._count(row["epoch"] + 1, 0), valid)

    def wants_checkpoint(self, *, between_epochs: bool) -> bool:
        return self._clock.is_due(between_epochs=between_epochs)

    def checkpoint(self, states: State) -> None:
        started, interrupts = time.monotonic(), self._clock.interrupts
        for job in dict.fromkeys(member.job for member in self._group):
            self._save(job, states)
        self._clock.saved(started)
        if signal := hosts.highest(interrupts.received or 0):
            interrupts.received = signal
            self._display.note("interrupted and saved; the same command goes on from here")
            interrupts.raise_if_received()

    def close(self) -> None:
        for board in self._boards:
            board.close()

    def _save(self, job: Job, states: State) -> None:
        snapshots = []
        for index, member in enumerate(self._group):
            if member.job is job:
                state = jax.device_get(select(states, index))
                snapshots.append(Snapshot(member.record, state, member.unsaved_best))
                member.unsaved_best = None
        job.save(snapshots, self._at_once)

    def _count(self, epoch: int, step: int) -> int:
        return max(epoch - 1, 0) * self._sampler.steps_per_epoch + step
