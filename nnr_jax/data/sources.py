"""Finds the files that a config's `data` section names."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnr_jax.data import formats, synthetic
from nnr_jax.data.download import DATASETS, GLOVE
from nnr_jax.data.folder import Folder
from nnr_jax.data.location import fingerprint, zip_around
from nnr_jax.errors import InputError

SPLITS = ("train", "valid", "test")
AUTO = "auto"
# The keys of a config's `data` section that say where the data is.
PLACES = (*SPLITS, "word_vectors", "synthetic", "dataset")


@dataclasses.dataclass(frozen=True)
class Sources:
    folders: dict[str, list[Path]]
    word_vectors: Path | None

    @classmethod
    def find(cls, data: Mapping[str, Any]) -> "Sources":
        """Paths that are set win over the synthetic data, and that over downloaded data."""
        folders = {name: _paths(f"data.{name}", data[name]) for name in SPLITS if data[name]}
        at_hand = GLOVE.path("word_vectors")
        if "train" not in folders and data["synthetic"]:
            root = synthetic.cached(synthetic.SIZES[data["synthetic"]])
            folders = {"train": [root / "train"], "test": [root / "test"]} | folders
            at_hand = root / synthetic.WORD_VECTORS
        elif "train" not in folders:
            folders = {
                name: [DATASETS[data["dataset"]].path(name)] for name in ("train", "test")
            } | folders
            if not all(path.exists() for paths in folders.values() for path in paths):
                raise InputError(
                    f"no training data: run `nnr-jax download {data['dataset']}`, set "
                    "--config.data.train to a MIND folder or zip, or try --config=demo"
                )
        vectors = data["word_vectors"]
        if vectors == AUTO:
            return cls(folders, at_hand if at_hand.exists() else None)
        return cls(folders, existing("data.word_vectors", vectors) if vectors else None)

    def read(self, history_length: int, drop_missing: bool) -> dict[str, list[Folder]]:
        return {
            name: [
                formats.read_folder(it, history_length, drop_missing=drop_missing) for it in paths
            ]
            for name, paths in self.folders.items()
        }

    def fingerprints(self) -> dict[str, Any]:
        prints: dict = {
            name: list(map(formats.fingerprints, it)) for name, it in self.folders.items()
        }
        if self.word_vectors:
            prints["word_vectors"] = fingerprint(self.word_vectors)
        return prints


def existing(setting: str, path: str | os.PathLike) -> Path:
    resolved = Path(path).expanduser().resolve()
    if not resolved.exists() and not zip_around(resolved):
        raise InputError(f"{setting}: {resolved} does not exist")
    return resolved


def _paths(setting: str, value: str | tuple[str, ...]) -> list[Path]:
    return [existing(setting, path) for path in ([value] if isinstance(value, str) else value)]
