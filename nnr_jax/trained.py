"""A finished run, applied to further logs. It needs its workdir, and any language model."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from ml_collections import ConfigDict

from nnr_jax import submission
from nnr_jax.config.parts import restore_parts
from nnr_jax.config.resolving import fields_of, grouping_of, metrics_of, model_of
from nnr_jax.data import formats
from nnr_jax.data.dataset import load_further_log
from nnr_jax.data.download import GLOVE
from nnr_jax.data.folder import Folder
from nnr_jax.data.location import fingerprint
from nnr_jax.data.sources import AUTO, existing
from nnr_jax.data.split import describe_gaps, for_evaluation, span
from nnr_jax.data.tables import Log
from nnr_jax.display import Display
from nnr_jax.errors import InputError, require_choice
from nnr_jax.evaluation import Evaluator
from nnr_jax.results import Results
from nnr_jax.storage.checkpoints import Checkpoints
from nnr_jax.storage.workdir import Workdir
from nnr_jax.training.replicas import explaining_memory_errors

ALL = "all"
PathLike = str | os.PathLike
# Custom parts, or a config that holds them.
Parts: TypeAlias = Iterable[Any] | ConfigDict


class Trained:
    def __init__(self, config: ConfigDict, store: Workdir, results: Results) -> None:
        self.config, self.results, self.fingerprints = config, results, store.fingerprints()
        weights = store.refit(results.best_epochs) if config.train.refit else store
        self.vocabularies, self.checkpoints = weights.vocabularies(), weights.checkpoints()
        self.model = model_of(config, self.vocabularies)

    @classmethod
    def open(
        cls, workdir: PathLike, parts: Parts = (), language_model: PathLike | None = None
    ) -> "Trained":
        """A `Run` given as the workdir brings its own parts, and its language model."""
        store = Workdir(workdir)
        config = store.config()
        restore_parts(config, parts or getattr(workdir, "config", ()))
        moved = language_model or getattr(workdir, "config", config).language_model.name
        if language_model and not config.language_model.name:
            raise InputError(f"{language_model} cannot be used: the run has no language model")
        config.language_model.name = moved and str(moved)
        return cls(config, store, store.results())

    def read(self, data: PathLike, *, drop_missing: bool, need_labels: bool) -> Folder:
        settings = self.config.data
        return formats.read_folder(
            existing("--data", data),
            settings.history_length,
            drop_missing=drop_missing or settings.drop_missing,
            need_labels=need_labels,
        )

    def encode(self, folder: Folder, word_vectors: PathLike | None, display: Display) -> Log:
        describe_gaps("the", folder, display.note)
        vectors = existing("--word_vectors", word_vectors) if word_vectors else self.own_vectors()
        fields = fields_of(self.config)
        return load_further_log(folder, fields, self.vocabularies, vectors, display.note)

    def own_vectors(self) -> Path | None:
        """The vector file that the run trained with, if it is still where it was."""
        named, expected = self.config.data.word_vectors, self.fingerprints.get("word_vectors")
        path = GLOVE.path("word_vectors") if named == AUTO else Path(named or "").expanduser()
        return path if expected and path.is_file() and fingerprint(path) == expected else None

    def evaluator(self, log: Log) -> Evaluator:
        return Evaluator(
            self.model,
            log,
            grouping_of(self.config, self.model),
            metrics_of(self.config),
            self.config.top_k,
        )

    def choose_seeds(self, seed: int | str | None) -> list[int]:
        survivors = self.results.survivors
        if not survivors:
            raise InputError("every seed of this run diverged")
        if seed is None:
            return [
                int(self.results.frame("valid")[self.config.train.select_by][survivors].idxmax())
            ]
        require_choice("--seed", str(seed), [*map(str, survivors), ALL])
        return survivors if seed == ALL else [int(seed)]


def measure_seeds(
    evaluator: Evaluator, checkpoints: Checkpoints, results: Results
) -> tuple[Results, list[pd.DataFrame]]:
    """The results with this log as their test split, and each seed's metrics by impression."""
    metrics, tables = {}, []
    for seed in results.survivors:
        metrics[seed], table = evaluator.measure(checkpoints.best(seed))
        tables.append(table.assign(seed=seed))
    return results.tested(metrics, evaluator.log.impressions), tables


@explaining_memory_errors()
def evaluate(
    workdir: PathLike,
    data: PathLike,
    *,
    word_vectors: PathLike | None = None,
    language_model: PathLike | None = None,
    drop_missing: bool = False,
    parts: Parts = (),
    quiet: bool = False,
) -> Results:
    """Tests each seed on a log of MIND or EB-NeRD. `word_vectors` gives new words a vector."""
    run, display = Trained.open(workdir, parts, language_model), Display(quiet)
    folder = run.read(data, drop_missing=drop_missing, need_labels=True)
    log = run.encode(for_evaluation("test", folder, display.note), word_vectors, display)
    if formats.fingerprints(existing("--data", data)) in run.fingerprints["train"]:
        display.note("warning: the run was trained on this data")
    tested, _ = measure_seeds(run.evaluator(log), run.checkpoints, run.results)
    results = dataclasses.replace(
        tested,
        splits={"test": tested.splits["test"]},
        impressions={"test": tested.impressions["test"]},
        synthetic=tested.synthetic or folder.synthetic,
    )
    display.results(results)
    return results


@explaining_memory_errors()
def predict(
    workdir: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    seed: int | str | None = None,
    word_vectors: PathLike | None = None,
    language_model: PathLike | None = None,
    drop_missing: bool = False,
    parts: Parts = (),
    quiet: bool = False,
) -> None:
    """Writes a submission (.zip, .txt) or a table of scores (.csv) for any log.

    The seed is the one that validated best, unless given. With "all", an article's score is minus
    its mean rank over the seeds.
    """
    out, display, run = (
        Path(out).expanduser(),
        Display(quiet),
        Trained.open(workdir, parts, language_model),
    )
    require_choice("the suffix of --out", out.suffix.lower(), submission.SUFFIXES)
    for given in (data, word_vectors):
        if given and out.resolve() == Path(given).expanduser().resolve():
            raise InputError(f"{out} is an input; give another --out")
    seeds = run.choose_seeds(seed)
    folder = run.read(data, drop_missing=drop_missing, need_labels=False)
    submission.check(folder, out)
    display.note(span("predict", folder))
    log = run.encode(folder.select(), word_vectors, display)
    scores = map(run.evaluator(log).scores, map(run.checkpoints.best, seeds))
    submission.write(out, log, submission.mean_rank_scores(scores) if seed == ALL else next(scores))
    display.note(f"Wrote {out} from seed {', '.join(map(str, seeds))}")
