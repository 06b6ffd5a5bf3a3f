"""Trains the seeds of one or more runs in groups, going on from their checkpoints."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from nnr_jax.config.resolving import replica_of
from nnr_jax.display import Display
from nnr_jax.interrupts import Interrupts
from nnr_jax.keeper import Job, Keeper, Member, SaveClock
from nnr_jax.models.build import NOTHING_PRETRAINED, Params, count_parameters
from nnr_jax.prepared import Prepared
from nnr_jax.training import devices, hosts
from nnr_jax.training.loop import Trainer
from nnr_jax.training.replicas import init_all, replicas_at_once, stack
from nnr_jax.training.step import State


def fit(prepared: Prepared, jobs: Sequence[Job], display: Display) -> None:
    """Brings every record of the jobs to its goal."""
    _describe(prepared, jobs, display)
    for job in jobs:
        hosts.led(lambda job=job: job.start(prepared.dataset.vocabularies))  # type: ignore[misc]
    members = [
        Member(job, record, replica_of(job.config, record.seed))
        for job in jobs
        for record in job.records
    ]
    if all(member.record.finished for member in members):
        display.note("training is already finished")
        return
    for job in [job for job in jobs if job.checkpoints.seeds_at_once]:
        display.note(f"going on from the checkpoint in {job.store.path}")

    def validate(params: Params) -> dict[str, float]:
        valid = prepared.evaluators.get("valid")
        return hosts.led(lambda: valid.measure(params)[0]) if valid else {}

    with display.progress() as meter, Interrupts() as interrupts:
        at_once = _group_size(prepared, members)
        if at_once < len(members):
            display.note(f"training {at_once} of the {len(members)} replicas at a time")
        clock = SaveClock(60 * prepared.config.train.checkpoint_minutes, interrupts)
        groups = list(_unfinished_groups(members, at_once))
        for number, group in enumerate(groups):
            meter.expect(sum(_impressions_left(prepared, it) for it in groups[number:]))
            keeper = Keeper(group, at_once, prepared.sampler, clock, display, meter)
            with contextlib.closing(keeper):
                trainer = Trainer(prepared.stepper, validate, keeper)
                trainer.fit(_states(prepared, group), [member.record for member in group])


def _describe(prepared: Prepared, jobs: Sequence[Job], display: Display) -> None:
    config, size = prepared.config, sum(count_parameters(prepared.model).values())
    objectives = " and ".join(dict.fromkeys(job.config.objective for job in jobs))
    count = f"{jax.device_count()} devices: " * (jax.device_count() > 1)
    reader = f" over {config.language_model.name}" if config.language_model.name else ""
    display.note(
        f"{config.model}{reader}, {config.fusion} fusion, {objectives}: {size:,} parameters, "
        f"{config.precision} on {count}{jax.local_devices()[0].device_kind}"
    )
    if prepared.learner.optimizer.has_own_rate:
        display.note("the optimiser has its own learning rate; train.learning_rate is not used")


def _group_size(prepared: Prepared, members: Sequence[Member]) -> int:
    unfinished = [member for member in members if not member.record.finished]
    # Kept while a seed is under way, since other groups round differently.
    under_way = (it.job.checkpoints for it in unfinished if it.job.checkpoints.has(it.record.seed))
    return (
        prepared.config.train.seeds_at_once
        or next((it.seeds_at_once for it in under_way), None)
        or replicas_at_once(prepared.learner, prepared.sampler, [it.replica for it in unfinished])
    )


def _unfinished_groups(members: Sequence[Member], at_once: int) -> Iterator[list[Member]]:
    """Replicas train together only from the same step."""

    def step(member: Member) -> tuple[int, int]:
        return member.record.position.epoch, len(member.record.position.losses)

    for _, run in itertools.groupby(members, step):
        level = list(run)
        for start in range(0, len(level), at_once):
            if not all(member.record.finished for member in level[start : start + at_once]):
                yield level[start : start + at_once]


def _impressions_left(prepared: Prepared, group: Sequence[Member]) -> float:
    position, sampler = group[0].record.position, prepared.sampler
    epochs = max(member.record.goal.epochs for member in group) + 1 - max(position.epoch, 1)
    return len(group) * sampler.size * (epochs - len(position.losses) / sampler.steps_per_epoch)


def _states(prepared: Prepared, group: Sequence[Member]) -> State:
    replicas = [member.replica for member in group]
    if not group[0].job.checkpoints.has(replicas[0].seed):
        return prepared.init(replicas)
    like = init_all.eval_shape(prepared.learner, NOTHING_PRETRAINED, stack(replicas))._replace(
        replica=None
    )
    stored = [member.job.checkpoints.state(member.record.seed, like) for member in group]
    states = jax.tree.map(lambda *arrays: np.stack(arrays), *stored)
    return devices.place(states._replace(replica=stack(replicas)), len(group), devices.REPLICAS)
