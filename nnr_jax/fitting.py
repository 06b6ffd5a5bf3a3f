"""Trains a run's seeds in groups, showing progress and keeping checkpoints."""

import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from nnr_jax.batching.chunks import Chunks
from nnr_jax.batching.sampler import Sampler
from nnr_jax.config.resolving import grouping_of, learner_of, model_of
from nnr_jax.data.dataset import Dataset
from nnr_jax.display import Display, Meter
from nnr_jax.evaluation import evaluate_log
from nnr_jax.interrupts import Interrupts
from nnr_jax.models.build import Params, abstract_params, pretrained_rows
from nnr_jax.storage.checkpoints import Checkpoints
from nnr_jax.storage.workdir import Workdir
from nnr_jax.training.loop import Trainer
from nnr_jax.training.record import Goal, Record
from nnr_jax.training.replicas import init_all, replicas_at_once, stack
from nnr_jax.training.step import Replica, State


def fit(
    config: ConfigDict,
    dataset: Dataset,
    goals: Mapping[int, Goal],
    store: Workdir,
    display: Display,
) -> list[Record]:
    """Brings each seed to its goal, going on from whatever the workdir holds."""
    settings, model = config.train, model_of(config, dataset.vocabularies)
    size = sum(array.size for array in jax.tree.leaves(abstract_params(model)))
    display.note(
        f"{config.model}, {config.fusion} fusion, {config.objective}: {size:,} parameters, "
        f"{config.precision} on {jax.local_devices()[0].device_kind}"
    )
    store.save_vocabularies(dataset.vocabularies)
    checkpoints = store.checkpoints()
    records = [checkpoints.record(seed, goal) for seed, goal in goals.items()]
    store.save_history(records)
    if all(record.finished for record in records):
        display.note("training is already finished")
        return records
    if checkpoints.seeds_at_once:
        display.note(f"going on from the checkpoint in {store.path}")

    grouping, valid = grouping_of(config, model), dataset.logs.get("valid")
    sampler = Sampler(dataset.logs["train"], grouping, settings.batch_size, settings.negatives)
    learner = learner_of(config, model, sampler.steps_per_epoch)
    pretrained = pretrained_rows(model, dataset.vocabularies)
    chunks = valid and Chunks.of(valid, grouping)

    def validate(params: Params) -> dict[str, float]:
        return evaluate_log(model, params, chunks, valid.impressions)[0] if valid and chunks else {}

    def replicas(group: Sequence[Record]) -> list[Replica]:
        return [Replica(it.seed, settings.learning_rate, config.temperature) for it in group]

    with display.progress() as meter, Interrupts() as interrupts:
        # Kept from the first start, since other groups round differently.
        at_once = settings.seeds_at_once or checkpoints.seeds_at_once
        at_once = at_once or replicas_at_once(learner, sampler, replicas(records))
        if at_once < len(records):
            display.note(f"training {at_once} of the {len(records)} seeds at a time")
        keeper = _Keeper(
            *(store, checkpoints, records, at_once, sampler),
            *(display, meter, interrupts, 60 * settings.checkpoint_minutes),
        )
        trainer = Trainer(learner, sampler, validate, keeper)
        for group in _unfinished_groups(records, at_once):
            start = (learner, pretrained, stack(replicas(group)))
            states = checkpoints.states([it.seed for it in group], init_all.eval_shape(*start))
            keeper.expect_remaining_work()
            trainer.fit(states or init_all(*start), group)
    return records


def _unfinished_groups(records: Sequence[Record], at_once: int) -> Iterator[list[Record]]:
    """Seeds train together only from the same step, which they may not be if `at_once` changed."""
    for start in range(0, len(records), at_once):
        neighbours = records[start : start + at_once]
        runs = itertools.groupby(
            neighbours, lambda it: (it.position.epoch, len(it.position.losses))
        )
        for group in [list(run) for _, run in runs]:
            if not all(record.finished for record in group):
                yield group


@dataclasses.dataclass
class _Keeper:
    """The training loop's observer."""

    store: Workdir
    checkpoints: Checkpoints
    records: Sequence[Record]
    at_once: int
    sampler: Sampler
    display: Display
    meter: Meter
    interrupts: Interrupts
    seconds_between_saves: float
    last_save: float = dataclasses.field(default_factory=time.monotonic)

    def expect_remaining_work(self) -> None:
        steps = 0
        for group in _unfinished_groups(self.records, self.at_once):
            position, epochs = group[0].position, max(record.goal.epochs for record in group)
            left = (epochs + 1 - position.epoch) * self.sampler.steps_per_epoch - len(
                position.losses
            )
            steps += len(group) * left
        self.meter.expect(self._impressions(steps))

    def stepped(self, epoch: int, losses: np.ndarray) -> None:
        epochs = max(record.goal.epochs for record in self.records)
        self.meter.step(f"epoch {epoch}/{epochs}", self._impressions(len(losses)), losses)

    def recorded(self, record: Record) -> None:
        self.display.epoch(record)

    def wants_checkpoint(self) -> bool:
        is_due = time.monotonic() - self.last_save >= self.seconds_between_saves
        return is_due or self.interrupts.received is not None

    def checkpoint(self, records: Sequence[Record], states: State) -> None:
        self.checkpoints.save(records, states, self.at_once)
        self.store.save_history(self.records)
        self.last_save = time.monotonic()
        if self.interrupts.received:
            self.display.note("interrupted and saved; the same command goes on from here")
            self.interrupts.raise_if_received()

    def _impressions(self, steps: int) -> float:
        return steps * self.sampler.size / self.sampler.steps_per_epoch
