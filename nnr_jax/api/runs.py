"""Training a run, and what can be done with a finished one."""

import dataclasses
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import pandas as pd
from ml_collections import ConfigDict

from nnr_jax.api.loading import ConfigLike, resolve_with
from nnr_jax.api.ranker import Ranker
from nnr_jax.data.loaded import Data
from nnr_jax.display import Display
from nnr_jax.errors import InputError, require_choice
from nnr_jax.results import Results
from nnr_jax.run import Order, train_together
from nnr_jax.storage.claim import contents
from nnr_jax.storage.workdir import Workdir
from nnr_jax.trained import Parts, Trained


class Scratch:
    """A folder that lasts as long as something refers to this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="nnr-jax-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __fspath__(self) -> str:
        return str(self.path)


@dataclasses.dataclass(frozen=True, repr=False)
class Run(Results):
    """A finished run. It can stand for its workdir in `evaluate`, `predict` and `report`."""

    config: ConfigDict = dataclasses.field(compare=False)
    workdir: str | os.PathLike = dataclasses.field(compare=False)
    data: Data | None = dataclasses.field(compare=False)

    def __fspath__(self) -> str:
        return os.fspath(self.workdir)

    @property
    def history(self) -> pd.DataFrame:
        """A row per seed and epoch."""
        return Workdir(self).history()

    def by_impression(self) -> pd.DataFrame:
        """A row per seed and test impression."""
        if (table := Workdir(self).impressions()) is None:
            raise InputError("this run has no test results; give it test data")
        return table

    def plot(self, metric: str = "auc") -> Any:
        """The learning curve on the validation data, with a band over the seeds."""
        from nnr_jax.reporting import finding, plots, variants

        require_choice("the metric", metric, self.splits["valid"])
        found = variants.into_cells([finding.Found.in_workdir(Workdir(self))], note=lambda _: None)
        return plots.learning_curves(found, metric)

    def ranker(
        self, seed: int | None = None, articles: pd.DataFrame | str | os.PathLike | None = None
    ) -> Ranker:
        """One seed's model over a catalogue: by default the best seed and the run's articles."""
        return Ranker.of(Trained.open(self), seed, articles, self.data)

    def save(self, workdir: str | os.PathLike) -> None:
        """Copies the run to a new folder, where `load_run` and the command can open it."""
        if contents(target := Workdir(workdir).path):
            raise InputError(f"{target} is not empty; give a new folder")
        shutil.copytree(self, target, dirs_exist_ok=True)


def train(
    config: ConfigLike,
    workdir: str | os.PathLike | None = None,
    *,
    data: Data | None = None,
    quiet: bool = False,
) -> Run:
    """Trains every seed, and tests each one's best epoch.

    A workdir that holds the same run goes on from its last checkpoint. Without one, the run is
    kept as long as the result is.
    """
    config, data = resolve_with(config, data)
    display, folder = Display(quiet), Workdir(workdir).path if workdir else Scratch()
    (results,) = train_together([Order(config, Workdir(folder))], data, display)
    if workdir:
        display.results(results)
        display.note(f"Saved in {folder}")
    return Run(**vars(results), config=config, workdir=folder, data=data)


def load_run(
    workdir: str | os.PathLike,
    *,
    parts: Parts = (),
    language_model: str | os.PathLike | None = None,
) -> Run:
    """`parts` are the run's custom modules and metrics, or a config that holds them.

    `language_model` says where the run's is, if it has moved.
    """
    trained = Trained.open(workdir, parts, language_model)
    folder = workdir.workdir if isinstance(workdir, Run) else Workdir(workdir).path
    return Run(**vars(trained.results), config=trained.config, workdir=folder, data=None)
