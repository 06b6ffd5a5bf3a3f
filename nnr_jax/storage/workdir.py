"""The files that a run leaves behind. docs/runs.md lists them."""

import hashlib
import importlib.metadata
import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from nnr_jax.config.loading import complete
from nnr_jax.data.vectors import Vectors
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError
from nnr_jax.files import PARTIAL, read_json, replacing, write_json
from nnr_jax.results import Results
from nnr_jax.storage.checkpoints import Checkpoints
from nnr_jax.training.record import Record

FORMAT_VERSION = 1
RUN, CONFIG, RESULTS, IMPRESSIONS = (
    "run.json",
    "config.json",
    "results.json",
    "test_impressions.parquet",
)
HISTORY, CONTEXT = "history.csv", "context.json"
LIBRARIES = ("nnr-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def require_known_format(path: Path, content: Any) -> None:
    if not isinstance(content, dict) or "format_version" not in content:
        raise InputError(f"{path} is not from nnr-jax")
    if (version := content["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path.parent} has format version {version}; upgrade nnr-jax to open it")


class Workdir:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser().resolve()

    def start(self, config: ConfigDict, fingerprints: dict[str, Any]) -> None:
        """`run.json` comes first: it marks the folder as a run's."""
        for leftover in self.path.glob(f"**/{PARTIAL}*"):
            shutil.rmtree(leftover)
        if not (self.path / RUN).exists():
            versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
            versions["python"] = platform.python_version()
            run = {"format_version": FORMAT_VERSION, "versions": versions, "data": fingerprints}
            write_json(self.path / RUN, run)
        elif (self.path / CONFIG).exists() and self.config().to_dict() != config.to_dict():
            # They would not describe the extended run.
            (self.path / RESULTS).unlink(missing_ok=True)
            (self.path / IMPRESSIONS).unlink(missing_ok=True)
        write_json(self.path / CONFIG, config.to_dict())

    def fingerprints(self) -> dict[str, Any]:
        run = self._read(RUN)
        require_known_format(self.path / RUN, run)
        return run["data"]

    def config(self) -> ConfigDict:
        self.fingerprints()  # checks the format
        return complete(self._read(CONFIG))

    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints")

    def refit(self, epochs: Sequence[int | None]) -> "Workdir":
        """Where the seeds are trained again, for these numbers of epochs."""
        chosen = hashlib.sha256(repr(list(epochs)).encode()).hexdigest()[:8]
        return Workdir(self.path / f"refit_{chosen}")

    def save_vocabularies(self, vocabularies: Mapping[str, Vocabulary]) -> None:
        if (self.path / "vocabularies").exists():
            return
        with replacing(self.path / "vocabularies") as folder:
            for name, it in vocabularies.items():
                tokens = {"trained": it.trained, "pretrained": it.pretrained.tokens}
                write_json(folder / f"{name}.json", tokens)
                np.save(folder / f"{name}.npy", it.pretrained.values)

    def vocabularies(self) -> dict[str, Vocabulary]:
        vocabularies = {}
        for path in sorted((self.path / "vocabularies").glob("[a-z]*.npy")):
            tokens = self._read(path.with_suffix(".json"))
            vectors = Vectors(tokens["pretrained"], np.load(path, allow_pickle=False))
            vocabularies[path.stem] = Vocabulary(tokens["trained"], vectors)
        if not vocabularies:
            raise InputError(f"{self.path} has no vocabularies; copy the whole workdir")
        return vocabularies

    def save_history(self, records: Sequence[Record]) -> None:
        if rows := [row for record in records for row in record.epochs]:
            with replacing(self.path / HISTORY) as draft:
                pd.DataFrame(rows).to_csv(draft, index=False)

    def history(self) -> pd.DataFrame:
        path = self.path / HISTORY
        return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["seed", "epoch"])

    def save_context(self, context: dict[str, Any]) -> None:
        write_json(self.path / CONTEXT, context)

    def context(self) -> dict[str, Any]:
        return self._read(CONTEXT) if (self.path / CONTEXT).exists() else {}

    def impressions(self) -> pd.DataFrame | None:
        path = self.path / IMPRESSIONS
        return pd.read_parquet(path) if path.exists() else None

    def save_results(self, results: Results, impressions: Sequence[pd.DataFrame]) -> None:
        if impressions:
            with replacing(self.path / IMPRESSIONS) as draft:
                pd.concat(impressions).to_parquet(draft, index=False)
        write_json(self.path / RESULTS, results.to_json())

    def results(self) -> Results:
        return Results.from_json(self._read(RESULTS))

    def _read(self, name: str | Path) -> Any:
        try:
            return read_json(self.path / name)
        except FileNotFoundError:
            advice = "; run its `nnr-jax train` command again to finish it" * (name != RUN)
            raise InputError(f"{self.path} holds no finished run: no {name}{advice}") from None
