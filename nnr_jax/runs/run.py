"""A finished run, and what can be done with one."""

import dataclasses
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import pandas as pd
from ml_collections import ConfigDict

from nnr_jax.data.data import Data
from nnr_jax.errors import InputError, require_choice
from nnr_jax.evaluation.results import Results
from nnr_jax.runs.config.settings import Settings
from nnr_jax.runs.serving.ranker import Ranker
from nnr_jax.runs.trained import CustomParts, TrainedModel
from nnr_jax.runs.workdir import PathLike, Workdir, contents


class Scratch:
    """A folder that lasts as long as something refers to this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="nnr-jax-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __fspath__(self) -> str:
        return str(self.path)


@dataclasses.dataclass(frozen=True, repr=False)
class Run(Results):
    """A finished run: its `Results`, and the workdir with its weights.

    It can stand for its workdir in `evaluate`, `predict`, `compare` and `report`.

    Attributes:
        config: Its config, with all that was left open filled in.
        workdir: Its folder.
        data: The data that it was trained on, unless it has been loaded from its workdir.
    """

    config: ConfigDict = dataclasses.field(compare=False)
    workdir: PathLike = dataclasses.field(compare=False)
    data: Data | None = dataclasses.field(compare=False)

    @classmethod
    def of(
        cls, results: Results, settings: Settings, workdir: PathLike, data: Data | None
    ) -> "Run":
        return cls(**vars(results), config=settings.to_config(), workdir=workdir, data=data)

    def __fspath__(self) -> str:
        return os.fspath(self.workdir)

    @property
    def history(self) -> pd.DataFrame:
        """The loss and the validation metrics, with a row for each seed and epoch."""
        return Workdir(self).history()

    @property
    def unused_settings(self) -> list[str]:
        """The keys that the config sets, but that have no effect on this model."""
        return Workdir(self).settings().asked_in_vain

    def by_impression(self) -> pd.DataFrame:
        """The test metrics, with a row for each seed and impression."""
        if (table := Workdir(self).impressions()) is None:
            raise InputError("this run has no test results; give it test data")
        return table

    def plot(self, metric: str = "auc") -> Any:
        """A figure of the learning curve on the validation data, with a band over the seeds."""
        from nnr_jax.studies.reporting.report import learning_curve

        require_choice("the metric", metric, self.splits["valid"])
        return learning_curve(Workdir(self), metric)

    def ranker(
        self,
        seed: int | None = None,
        articles: pd.DataFrame | PathLike | None = None,
        log: pd.DataFrame | PathLike | None = None,
    ) -> Ranker:
        """One seed's model over a catalogue of articles.

        Args:
            seed: By default, the one that validated best.
            articles: A frame, or a log's folder. By default, every article of the run's data.
            log: Recent impressions for a model with signals, as `Ranker.observe` takes them.
        """
        trained = TrainedModel.open(self)
        catalogue = trained.catalogue(articles, self.data)
        ranker = Ranker(trained, trained.choose_seeds(seed)[0], catalogue)
        if log is not None:
            ranker.observe(log)
        return ranker

    def save(self, workdir: PathLike) -> None:
        """Copies the run to a new folder, where `load_run` and the command can open it."""
        if contents(target := Workdir(workdir).path):
            raise InputError(f"{target} is not empty; give a new folder")
        if target.is_relative_to(Workdir(self).path):
            raise InputError(f"{target} lies inside the run; give another folder")
        shutil.copytree(self, target, dirs_exist_ok=True)


def load_run(
    workdir: PathLike,
    *,
    parts: CustomParts = (),
    language_model: PathLike | None = None,
    article_vectors: PathLike | None = None,
) -> Run:
    """Opens a finished run.

    Args:
        workdir: Its folder.
        parts: Its custom modules and metrics, or a config or config file that holds them.
        language_model: Where its language model is, if that has moved.
        article_vectors: Its file of article vectors if that has moved, or one with more articles.
    """
    trained = TrainedModel.open(workdir, parts, language_model, article_vectors, check_code=False)
    folder = workdir.workdir if isinstance(workdir, Run) else trained.workdir.path
    return Run.of(trained.results, trained.experiment.settings, folder, None)
