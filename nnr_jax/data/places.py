"""The files that a config's `data` section names."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nnr_jax.data import readers, synthetic
from nnr_jax.data.download import DATASETS, GLOVE
from nnr_jax.data.location import existing
from nnr_jax.data.log import Log, merge
from nnr_jax.data.readers import ParseOptions
from nnr_jax.data.split import SPLITS
from nnr_jax.errors import InputError, require_choice

AUTO = "auto"


@dataclasses.dataclass(frozen=True)
class LogFiles:
    """The folders or zips of each split."""

    paths: dict[str, list[Path]]

    @property
    def splits(self) -> list[str]:
        return [name for name in SPLITS if name in self.paths]

    @property
    def is_downloaded_mind(self) -> bool:
        downloads = {dataset.path("train").resolve() for dataset in DATASETS.values()}
        return any(path.resolve() in downloads for path in self.paths["train"])

    def read(self, options: ParseOptions) -> dict[str, list[Log]]:
        """Every split's logs, which must have labels."""
        return {
            name: [readers.read_log(path, options) for path in paths]
            for name, paths in self.paths.items()
        }

    def read_last(self, options: ParseOptions, need_labels: bool) -> Log:
        """The log of the last split that is given."""
        paths = self.paths[self.splits[-1]]
        return merge([readers.read_log(path, options, need_labels=need_labels) for path in paths])

    def articles(self) -> Log:
        return merge([readers.read_articles(path) for path in self._all_paths()])

    def fingerprints(self) -> dict[str, Any]:
        return {name: list(map(readers.fingerprints, paths)) for name, paths in self.paths.items()}

    def input_files(self) -> list[Path]:
        return [file for path in self._all_paths() for file in readers.input_files(path)]

    def _all_paths(self) -> list[Path]:
        return [path for name in self.splits for path in self.paths[name]]


def find_files(settings: Mapping[str, Any]) -> tuple[LogFiles, Path | None]:
    """The logs and the word vectors. Given paths win over synthetic data, and that over MIND."""
    paths = {name: _paths(f"data.{name}", settings[name]) for name in SPLITS if settings[name]}
    default_vectors = GLOVE.path("word_vectors")
    if "train" not in paths and settings["synthetic"]:
        require_choice("data.synthetic", settings["synthetic"], synthetic.SIZES)
        root = synthetic.cached(synthetic.SIZES[settings["synthetic"]])
        paths = {"train": [root / "train"], "test": [root / "test"]} | paths
        default_vectors = root / synthetic.WORD_VECTORS
    elif "train" not in paths:
        require_choice("data.dataset", settings["dataset"], DATASETS)
        dataset = DATASETS[settings["dataset"]]
        downloaded = {name: dataset.path(name) for name in ("train", "test") if name not in paths}
        if not all(path.exists() for path in downloaded.values()):
            raise InputError(
                f"no training data: run `nnr-jax download {settings['dataset']}`, set "
                "--config.data.train to a MIND folder or zip, or try --config=demo"
            )
        paths = {name: [path] for name, path in downloaded.items()} | paths
    vectors = settings["word_vectors"]
    if vectors == AUTO:
        return LogFiles(paths), default_vectors if default_vectors.exists() else None
    return LogFiles(paths), existing("data.word_vectors", vectors) if vectors else None


def _paths(setting: str, value: str | os.PathLike | Iterable[str]) -> list[Path]:
    paths = [value] if isinstance(value, str | os.PathLike) else value
    return [existing(setting, path) for path in paths]
