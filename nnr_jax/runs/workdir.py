"""The files that a run leaves behind. docs/runs.md lists them."""

import hashlib
import importlib.metadata
import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import nnr_jax
from nnr_jax.data.signals.definitions import NONE
from nnr_jax.errors import InputError
from nnr_jax.evaluation.results import Results
from nnr_jax.files import PARTIAL, read_json, reading, replacing, user_path, write_json
from nnr_jax.runs.config.migration import stored_settings
from nnr_jax.runs.config.settings import Settings
from nnr_jax.runs.provenance import provenance_of_format_1
from nnr_jax.training.checkpoints import HISTORY, Checkpoints

FORMAT_VERSION = 2
RUN, CONFIG, RESULTS, CONTEXT = "run.json", "config.json", "results.json", "context.json"
IMPRESSIONS, SEEN, VOCABULARIES = "test_impressions.parquet", "seen_impressions.npz", "vocabularies"
FACTS, EVENTS = "test_facts.parquet", "events.npz"
# New results are written here together, and then moved out file by file.
PUBLISHING = ".publishing"
LOCK = ".lock"
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
PathLike = str | os.PathLike


class Workdir:
    """A run's folder."""

    def __init__(self, path: PathLike) -> None:
        self.path = user_path(path).resolve()

    def has(self, name: str) -> bool:
        return self._file(name).exists()

    def start(self, settings: Settings, record: Mapping[str, Any]) -> None:
        """Marks the folder as this run's. A finished run keeps its config until it has new results.

        `record` has the data's fingerprints, the input files and the code's stamp.
        """
        for leftover in list(self.path.glob(f"**/{PARTIAL}*")):
            shutil.rmtree(leftover, ignore_errors=True)
        self._finish_publishing()
        versions = {"nnr-jax": nnr_jax.__version__, "python": platform.python_version()}
        versions |= {name: importlib.metadata.version(name) for name in LIBRARIES}
        first = self.record() if self.has(RUN) else {"versions": versions}
        write_json(self.path / RUN, {**first, "format_version": FORMAT_VERSION, **record})
        if not self.has(RESULTS):
            write_json(self.path / CONFIG, settings.to_json())

    def publish(
        self, settings: Settings, results: Results, impressions: Sequence[pd.DataFrame]
    ) -> None:
        """Replaces the config, the results and the table by impression, all or none of them."""
        with replacing(self.path / PUBLISHING) as folder:
            write_json(folder / CONFIG, settings.to_json())
            write_json(folder / RESULTS, results.to_json())
            if impressions:
                with replacing(folder / IMPRESSIONS) as draft:
                    draft.write_bytes(pd.concat(impressions).to_parquet(index=False))
        self._finish_publishing()
        self.checkpoints().remove_unlisted()

    def record(self) -> dict[str, Any]:
        """The content of `run.json`."""
        return require_known_format(self.path / RUN, self._read(RUN))

    def fingerprints(self) -> dict[str, Any]:
        """The hashes of the data's files."""
        return self.record()["data"]

    def settings(self) -> Settings:
        self.record()  # A later format is refused before its config is misread.
        with reading(self._file(CONFIG)):
            return stored_settings(self._read(CONFIG))

    def results(self) -> Results:
        with reading(self._file(RESULTS)):
            stored = {"signals": NONE, **self._read(RESULTS)}  # Format 1 had no signals.
            if "word_vectors" not in stored:
                stored |= provenance_of_format_1(self.settings(), self.fingerprints())
            return Results.from_json(stored)

    def checkpoints(self) -> Checkpoints:
        results = self.results() if self.has(RESULTS) else None
        published = dict(zip(results.seeds, results.best_epochs, strict=True)) if results else {}
        return Checkpoints(self.path, published)

    def refit(self, epochs: Sequence[float | None]) -> "Workdir":
        """Where the seeds are trained again, for these numbers of epochs."""
        chosen = hashlib.sha256(repr(list(epochs)).encode()).hexdigest()[:8]
        return Workdir(self.path / f"refit_{chosen}")

    def history(self) -> pd.DataFrame:
        """The rows of `history.csv`, without those of an extension that has not finished."""
        if not self.has(HISTORY):
            return pd.DataFrame(columns=["seed", "epoch"])
        settings = self.settings()
        with reading(self.path / HISTORY), (self.path / HISTORY).open("rb") as file:
            rows = pd.read_csv(file)
            is_own = rows["seed"].isin(settings["seeds"]) & (
                rows["epoch"] <= settings["train.epochs"]
            )
        return rows[is_own].reset_index(drop=True)

    def impressions(self) -> pd.DataFrame | None:
        """The test metrics by seed and impression."""
        return self._table(IMPRESSIONS)

    def facts(self) -> pd.DataFrame | None:
        """What is known of each test impression, whatever the model."""
        return self._table(FACTS)

    def save_facts(self, facts: pd.DataFrame) -> None:
        with replacing(self.path / FACTS) as draft:
            draft.write_bytes(facts.to_parquet(index=False))

    def context(self) -> dict[str, Any]:
        """What a report needs beside the results."""
        with reading(self.path / CONTEXT):
            return {**self._read(CONTEXT)} if self.has(CONTEXT) else {}

    def _file(self, name: str) -> Path:
        new = self.path / PUBLISHING / name
        return new if new.exists() else self.path / name

    def _table(self, name: str) -> pd.DataFrame | None:
        if not self.has(name):
            return None
        with reading(self._file(name)), self._file(name).open("rb") as file:
            return pd.read_parquet(file)

    def _finish_publishing(self) -> None:
        if (folder := self.path / PUBLISHING).exists():
            for file in list(folder.iterdir()):
                file.replace(self.path / file.name)
            folder.rmdir()

    def _read(self, name: str) -> Any:
        try:
            return read_json(self._file(name))
        except (FileNotFoundError, NotADirectoryError):
            advice = "" if name == RUN else "; run its `nnr-jax train` command again to finish it"
            raise InputError(f"{self.path} holds no finished run: no {name}{advice}") from None


def require_known_format(path: Path, content: Any) -> dict[str, Any]:
    """The content of a `run.json` or a `study.json`, if this release can open its folder."""
    if not isinstance(content, dict) or "format_version" not in content:
        raise InputError(f"{path} is not from nnr-jax")
    with reading(path):
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path.parent} has format version {version}; upgrade nnr-jax to open it"
            )
        return {**content, "data": {**content["data"]}}


def contents(folder: Path) -> set[str]:
    """The names in a folder, apart from locks and drafts."""
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    return {name for name in names if not name.startswith((LOCK, PARTIAL))}
