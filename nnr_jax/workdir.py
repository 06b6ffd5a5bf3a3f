"""The files that a run leaves behind."""

import importlib.metadata
import json
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from ml_collections import ConfigDict
from orbax.checkpoint import v1 as orbax

from nnr_jax.config.loading import complete
from nnr_jax.data.vectors import Vectors
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError
from nnr_jax.files import replacing, write_json
from nnr_jax.models.build import Params
from nnr_jax.results import Results
from nnr_jax.training.record import Record

FORMAT_VERSION = 1
LIBRARIES = ("nnr-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()

    def require_unused(self) -> None:
        if self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise InputError(f"{self.path} is not empty; give another --workdir")

    def start(
        self, config: ConfigDict, fingerprints: dict, vocabularies: Mapping[str, Vocabulary]
    ) -> None:
        folder = self.path / "vocabularies"
        for name, vocabulary in vocabularies.items():
            tokens = {"trained": vocabulary.trained, "pretrained": vocabulary.pretrained.tokens}
            write_json(folder / f"{name}.json", tokens)
            np.save(folder / f"{name}.npy", vocabulary.pretrained.values)
        write_json(self.path / "config.json", config.to_dict())
        versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
        versions["python"] = platform.python_version()
        run = {"format_version": FORMAT_VERSION, "versions": versions, "data": fingerprints}
        write_json(self.path / "run.json", run)

    def config(self) -> ConfigDict:
        version = self._read("run.json")["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}; upgrade nnr-jax to open it"
            )
        return complete(self._read("config.json"))

    def vocabularies(self) -> dict[str, Vocabulary]:
        vocabularies = {}
        for path in sorted((self.path / "vocabularies").glob("*.npy")):
            tokens = self._read(path.with_suffix(".json"))
            vectors = Vectors(tokens["pretrained"], np.load(path))
            vocabularies[path.stem] = Vocabulary(tokens["trained"], vectors)
        return vocabularies

    def save_best(self, seed: int, params: Params) -> None:
        # As NumPy arrays, which open on any device.
        orbax.save(self._checkpoint(seed), jax.device_get(params), overwrite=True)

    def best(self, seed: int) -> Params:
        return orbax.load(self._checkpoint(seed))

    def save_history(self, records: Sequence[Record]) -> None:
        with replacing(self.path / "history.csv") as path:
            pd.DataFrame([row for record in records for row in record.epochs]).to_csv(
                path, index=False
            )

    def save_test_impressions(self, table: pd.DataFrame) -> None:
        with replacing(self.path / "test_impressions.parquet") as path:
            table.to_parquet(path, index=False)

    def save_results(self, results: Results) -> None:
        write_json(self.path / "results.json", results.to_json())

    def results(self) -> Results:
        return Results.from_json(self._read("results.json"))

    def _checkpoint(self, seed: int) -> Path:
        return self.path / "checkpoints" / f"seed_{seed}"

    def _read(self, name: str | Path) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            raise InputError(f"{self.path} holds no finished run: it has no {name}") from None
