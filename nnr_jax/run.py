"""A whole run: from a config to a workdir with its results."""

from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from nnr_jax.config.resolving import fields_of, resolve
from nnr_jax.data.dataset import Dataset, load_dataset
from nnr_jax.data.folder import Folder, merge
from nnr_jax.data.mind import read_folder
from nnr_jax.data.sources import Sources
from nnr_jax.data.split import for_training, split
from nnr_jax.display import Display
from nnr_jax.fitting import fit
from nnr_jax.results import Results, by_metric, count_scored
from nnr_jax.storage.claim import claim, require_own
from nnr_jax.storage.workdir import Workdir
from nnr_jax.trained import Trained
from nnr_jax.training.record import Goal, Record
from nnr_jax.training.replicas import explaining_memory_errors


@explaining_memory_errors()
def train(config: ConfigDict, workdir: str | Path, *, quiet: bool = False) -> Results:
    """Trains every seed, tests each one's best epoch, and stores it all in `workdir`.

    A workdir that holds the same run goes on from its last checkpoint.
    """
    config, store, display = resolve(config), Workdir(workdir), Display(quiet)
    sources = Sources.find(config.data)
    fingerprints = sources.fingerprints()
    require_own(store, config, fingerprints)
    splits = _read_splits(config, sources, display)
    dataset = load_dataset(splits, fields_of(config), sources.word_vectors, display.note)

    with claim(store, config, fingerprints):
        store.start(config, fingerprints)
        goal = Goal(config.train.epochs, config.train.select_by, config.train.patience)
        records = fit(config, dataset, dict.fromkeys(config.seeds, goal), store, display)
        results = Results(
            seeds=list(config.seeds),
            best_epochs=[record.best_epoch for record in records],
            diverged=[record.seed for record in records if record.diverged],
            splits={"valid": by_metric([record.valid_metrics() for record in records])},
            impressions={"valid": count_scored(dataset.logs["valid"].impressions)},
            synthetic=any(log.synthetic for log in splits.values()),
        )
        if config.train.refit:
            dataset, records = _refit(config, splits, sources, store, results, display)
            results = results.without([record.seed for record in records if record.diverged])
        tables: Sequence = ()
        if "test" in dataset.logs:
            results, tables = Trained(config, store, results).test(dataset.logs["test"])
        store.save_results(results, tables)
    display.results(results)
    display.note(f"Saved in {store.path}")
    return results


def _read_splits(config: ConfigDict, sources: Sources, display: Display) -> dict[str, Folder]:
    def read(path: Path) -> Folder:
        return read_folder(path, config.data.history_length, drop_missing=config.data.drop_missing)

    return split({name: list(map(read, it)) for name, it in sources.folders.items()}, display.note)


def _refit(
    config: ConfigDict,
    splits: dict[str, Folder],
    sources: Sources,
    store: Workdir,
    chosen: Results,
    display: Display,
) -> tuple[Dataset, list[Record]]:
    """Trains each seed anew on the training and validation data, up to its best epoch."""
    display.note("refitting on the training and validation data")
    logs = {name: log for name, log in splits.items() if name != "valid"}
    logs["train"] = for_training(merge([splits["train"], splits["valid"]]), display.note)
    dataset = load_dataset(logs, fields_of(config), sources.word_vectors, display.note)
    best_epochs = zip(chosen.seeds, chosen.best_epochs, strict=True)
    goals = {seed: Goal(epochs, select_by=None) for seed, epochs in best_epochs if epochs}
    return dataset, fit(config, dataset, goals, store.refit(chosen.best_epochs), display)
