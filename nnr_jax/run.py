"""A whole run: from a config to a workdir, and from a workdir to metrics on further data."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from nnr_jax.batching.chunks import Chunks
from nnr_jax.batching.sampler import Sampler
from nnr_jax.config.resolving import fields_of, grouping_of, learner_of, model_of, resolve
from nnr_jax.data.dataset import Dataset, load_dataset, load_test_log
from nnr_jax.data.mind import read_folder
from nnr_jax.data.sources import Sources, existing
from nnr_jax.data.tables import Log
from nnr_jax.display import Display
from nnr_jax.evaluation import evaluate_log
from nnr_jax.models.build import Params, abstract_params, pretrained_rows
from nnr_jax.models.recommender import Recommender
from nnr_jax.results import Results, by_metric
from nnr_jax.training.loop import Trainer
from nnr_jax.training.record import Record
from nnr_jax.training.replicas import replicas_at_once
from nnr_jax.training.step import Replica
from nnr_jax.workdir import Workdir

PATHS = ("train", "valid", "test", "word_vectors")


def train(config: ConfigDict, workdir: str | Path, *, quiet: bool = False) -> Results:
    """Trains every seed, tests each one's best epoch, and stores it all in `workdir`."""
    config, store, display = resolve(config), Workdir(workdir), Display(quiet)
    store.require_unused()
    sources = Sources.find({name: config.data[name] for name in PATHS}, config.data.synthetic)
    history_length = config.data.history_length
    folders = {name: read_folder(path, history_length) for name, path in sources.folders.items()}
    dataset = load_dataset(folders, fields_of(config), sources.word_vectors, display.note)
    store.start(config, sources.fingerprints(), dataset.vocabularies)

    model = model_of(config, dataset.vocabularies)
    records = _fit(config, model, dataset, store, display)
    results = Results(
        seeds=list(config.seeds),
        best_epochs=[record.best_epoch for record in records],
        splits={"valid": by_metric([record.valid_metrics() for record in records])},
        impressions={"valid": _count(dataset.logs["valid"])},
        synthetic=any(folder.synthetic for folder in folders.values()),
    )
    if "test" in dataset.logs:
        results, tables = _test(config, model, dataset.logs["test"], store, results)
        if tables:
            store.save_test_impressions(pd.concat(tables))
    store.save_results(results)
    display.results(results)
    display.note(f"Saved in {store.path}")
    return results


def evaluate(
    workdir: str | Path,
    data: str | Path,
    *,
    word_vectors: str | Path | None = None,
    quiet: bool = False,
) -> Results:
    """Tests each seed's best epoch on a MIND folder. `word_vectors` gives new words a vector."""
    store, display = Workdir(workdir), Display(quiet)
    config, vocabularies, trained = store.config(), store.vocabularies(), store.results()
    vectors = existing("word_vectors", word_vectors) if word_vectors else None
    folder = read_folder(existing("data", data), config.data.history_length)
    log = load_test_log(folder, fields_of(config), vocabularies, vectors, display.note)
    synthetic = trained.synthetic or folder.synthetic
    untested = dataclasses.replace(trained, splits={}, impressions={}, synthetic=synthetic)
    results, _ = _test(config, model_of(config, vocabularies), log, store, untested)
    display.results(results)
    return results


def _fit(
    config: ConfigDict, model: Recommender, dataset: Dataset, store: Workdir, display: Display
) -> list[Record]:
    settings, grouping, valid = config.train, grouping_of(config, model), dataset.logs["valid"]
    size = sum(array.size for array in jax.tree.leaves(abstract_params(model)))
    display.note(
        f"{config.model}, {config.fusion} fusion, {config.objective}: {size:,} parameters, "
        f"{config.precision} on {jax.local_devices()[0].device_kind}"
    )
    sampler = Sampler(dataset.logs["train"], grouping, settings.batch_size, settings.negatives)
    chunks = Chunks.of(valid, grouping)
    learner = learner_of(config, model, sampler.steps_per_epoch)
    replicas = [Replica(seed, settings.learning_rate, config.temperature) for seed in config.seeds]
    records = [Record(seed, settings.select_by) for seed in config.seeds]

    def on_step(epoch: int, losses: np.ndarray) -> None:
        impressions = len(losses) * sampler.size / sampler.steps_per_epoch
        meter.step(f"epoch {epoch}/{settings.epochs}", impressions, losses)

    def on_epoch(record: Record, params: Params) -> None:
        if record.best_epoch == len(record.epochs):
            store.save_best(record.seed, params)
        store.save_history(records)
        display.note(_describe_epoch(record, settings.epochs, settings.patience))

    trainer = Trainer(
        learner=learner,
        sampler=sampler,
        pretrained=pretrained_rows(model, dataset.vocabularies),
        epochs=settings.epochs,
        patience=settings.patience,
        validate=lambda params: evaluate_log(model, params, chunks, valid.impressions)[0],
        on_step=on_step,
        on_epoch=on_epoch,
    )
    with display.progress(len(replicas) * settings.epochs * sampler.size) as meter:
        at_once = settings.seeds_at_once or replicas_at_once(learner, sampler, replicas)
        if at_once < len(replicas):
            display.note(f"training {at_once} of the {len(replicas)} seeds at a time")
        for start in range(0, len(replicas), at_once):
            group = records[start : start + at_once]
            trainer.fit(replicas[start : start + at_once], group)
            spared = settings.epochs - max(len(record.epochs) for record in group)
            meter.skip(spared * len(group) * sampler.size)
    return records


def _describe_epoch(record: Record, epochs: int, patience: int | None) -> str:
    row = record.epochs[-1]
    line = (
        f"epoch {row['epoch']}/{epochs}  seed {record.seed}  loss {row['loss']:.4f}  "
        f"valid {record.select_by} {row[f'valid_{record.select_by}']:.4f}  "
        f"{row['train_impressions'] / row['train_seconds']:,.0f} impressions/s"
    )
    if record.diverged:
        return f"{line}  diverged"
    stopped = row["epoch"] < epochs and record.is_finished(epochs, patience)
    return f"{line}  stopped early" if stopped else line


def _test(
    config: ConfigDict, model: Recommender, log: Log, store: Workdir, results: Results
) -> tuple[Results, Sequence[pd.DataFrame]]:
    """The results with a test split added, and each seed's metrics by impression."""
    chunks = Chunks.of(log, grouping_of(config, model))
    metrics, tables = {}, []
    for seed in results.seeds:
        if seed not in results.diverged:
            metrics[seed], table = evaluate_log(model, store.best(seed), chunks, log.impressions)
            tables.append(table.assign(seed=seed))
    tested = dataclasses.replace(
        results,
        splits={**results.splits, "test": by_metric([metrics.get(s, {}) for s in results.seeds])},
        impressions={**results.impressions, "test": _count(log)},
    )
    return tested, tables


def _count(log: Log) -> dict[str, int]:
    scored = int(log.impressions.has_both_classes().sum())
    return {"scored": scored, "one_class": len(log.impressions) - scored}
