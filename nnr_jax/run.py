"""Whole runs: from configs to workdirs with their results."""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from ml_collections import ConfigDict

from nnr_jax.config.resolving import fields_of, reading_of
from nnr_jax.data.dataset import load_dataset
from nnr_jax.data.folder import merge
from nnr_jax.data.loaded import Data
from nnr_jax.data.split import for_training
from nnr_jax.display import Display
from nnr_jax.fitting import fit
from nnr_jax.keeper import Job
from nnr_jax.prepared import Prepared
from nnr_jax.results import Results, by_metric, count_scored
from nnr_jax.storage.claim import claim, require_own
from nnr_jax.storage.workdir import Workdir
from nnr_jax.trained import measure_seeds
from nnr_jax.training import hosts
from nnr_jax.training.record import Goal
from nnr_jax.training.replicas import explaining_memory_errors


class Order(NamedTuple):
    """A resolved config, and where to keep its run."""

    config: ConfigDict
    store: Workdir
    label: str = ""


@explaining_memory_errors()
def train_together(
    orders: Sequence[Order], data: Data, display: Display, *, test: bool = True
) -> list[Results]:
    """Runs that differ at most in their seeds, learning rate, temperature and shipped objective."""
    for config, store, _ in orders:
        hosts.led(functools.partial(require_own, store, config, data.fingerprints))
    prepared = Prepared.of(orders[0].config, data, display.note_once)
    prepared.check_custom_parts()
    context = prepared.context(data, display.note_once)

    with contextlib.ExitStack() as claims:

        def start() -> None:
            for config, store, _ in orders:
                claims.enter_context(claim(store, config, data.fingerprints))
                store.start(config, data.fingerprints)
                store.save_context(context)

        hosts.led(start)
        train = prepared.config.train
        goal = Goal(
            train.epochs, train.select_by, train.patience, int(not train.validate_untrained)
        )
        jobs = [
            Job(it.config, it.store, dict.fromkeys(it.config.seeds, goal), it.label)
            for it in orders
        ]
        fit(prepared, jobs, display)
        return [_finish(prepared, job, data, display, test=test) for job in jobs]


def _finish(prepared: Prepared, job: Job, data: Data, display: Display, *, test: bool) -> Results:
    splits = data.splits(reading_of(job.config), display.note_once).logs
    results = Results(
        seeds=list(job.config.seeds),
        best_epochs=[record.best_epoch for record in job.records],
        diverged=[record.seed for record in job.records if record.diverged],
        splits={"valid": by_metric([record.valid_metrics() for record in job.records])},
        impressions={"valid": count_scored(splits["valid"].impressions)},
        synthetic=any(log.synthetic for log in splits.values()),
    )
    final = job
    if job.config.train.refit:
        prepared, final = _refit(job, data, results, display)
        results = results.without([record.seed for record in final.records if record.diverged])

    tables: list[pd.DataFrame] = []
    if test and "test" in splits:
        results, tables = measure_seeds(prepared.evaluators["test"], final.checkpoints, results)
        found = {"references": prepared.references(data, display.note_once)}
        hosts.led(lambda: job.store.save_context(job.store.context() | found))
    hosts.led(lambda: job.store.save_results(results, tables))
    return results


def _refit(job: Job, data: Data, chosen: Results, display: Display) -> tuple[Prepared, Job]:
    """Trains each seed anew on the training and validation data, up to its best epoch."""
    display.note("refitting on the training and validation data")
    logs = dict(data.splits(reading_of(job.config), display.note).logs)
    logs["train"] = for_training(merge([logs["train"], logs.pop("valid")]), display.note)
    dataset = load_dataset(logs, fields_of(job.config), data.sources.word_vectors, display.note)
    best_epochs = zip(chosen.seeds, chosen.best_epochs, strict=True)
    goals = {
        seed: Goal(epochs, select_by=None, first_epoch=min(epochs, 1))
        for seed, epochs in best_epochs
        if epochs is not None
    }
    prepared = Prepared(job.config, dataset)
    again = Job(job.config, job.store.refit(chosen.best_epochs), goals, job.label)
    fit(prepared, [again], display)
    return prepared, again
