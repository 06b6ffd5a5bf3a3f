"""A study's folder. Each cell has a file of its own, so that jobs can share the folder."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from nnr_jax.config.loading import complete, load_config
from nnr_jax.config.parts import label_parts
from nnr_jax.errors import InputError
from nnr_jax.files import read_json, write_json
from nnr_jax.storage.claim import LOCK, config_differences, contents, data_differences
from nnr_jax.storage.workdir import FORMAT_VERSION, Workdir, require_known_format
from nnr_jax.studies.planning import Cell

STUDY = "study.json"


@dataclasses.dataclass
class CellFile:
    """`run` is the cell's workdir, relative to the study, once its temperature is known.

    `sweep` lists each temperature with its validation score, or None if a seed diverged.
    """

    config: dict[str, Any]
    varied: dict[str, Any]
    temperature_source: str
    run: str | None = None
    sweep: list[tuple[float, float | None]] = dataclasses.field(default_factory=list)
    error: str | None = None

    @classmethod
    def of(cls, cell: Cell) -> "CellFile":
        return cls(cell.config.to_dict(), cell.varied, cell.temperature_source)


class StudyFolder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser().resolve()

    def start(self, base: ConfigDict, cells: Iterable[Cell], fingerprints: dict[str, Any]) -> None:
        """Refuses a folder of another study, and lists the cells that are new to it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.path / LOCK):
            self.require_own(base, fingerprints)
            study = {
                "format_version": FORMAT_VERSION,
                "base": _labelled(base).to_dict(),
                "data": fingerprints,
            }
            write_json(self.path / STUDY, study)
            for cell in cells:
                if not self._file(cell.name).exists():
                    self.save(cell.name, CellFile.of(cell))

    def base(self) -> ConfigDict:
        return complete(self._study()["base"])

    def fingerprints(self) -> dict[str, Any]:
        """Empty if the grid varies the data."""
        return self._study()["data"]

    def cells(self) -> dict[str, CellFile]:
        files = sorted(self.path.glob("cells/*.json"))
        return {file.stem: CellFile(**read_json(file)) for file in files}

    def save(self, name: str, cell: CellFile) -> None:
        write_json(self._file(name), dataclasses.asdict(cell))

    def run(self, cell: Cell, temperature: float) -> Workdir:
        """Named by its temperature too, since a wider sweep may have another winner."""
        return Workdir(self.path / "runs" / f"{cell.name}-t{temperature}")

    def trial(self, cell: Cell, temperature: float) -> Workdir:
        seeds = "_".join(map(str, cell.sweep_seeds))
        return Workdir(self.path / "sweeps" / cell.name / f"t{temperature}-seed{seeds}")

    def _file(self, name: str) -> Path:
        return self.path / "cells" / f"{name}.json"

    def _study(self) -> dict[str, Any]:
        study = read_json(self.path / STUDY)
        require_known_format(self.path / STUDY, study)
        return study

    def require_own(self, base: ConfigDict, fingerprints: dict[str, Any]) -> None:
        if not (names := contents(self.path)):
            return
        if STUDY not in names:
            raise InputError(
                f"{self.path} holds files that are not a study's; give another --workdir"
            )
        differences = list(config_differences(self.base(), _labelled(base)))
        if (stored := self.fingerprints()) and fingerprints:
            differences += data_differences(stored, fingerprints)
        if differences:
            listed = "; ".join(f"base.{it}" for it in differences)
            raise InputError(
                f"{self.path} holds a different study ({listed}); give another --workdir"
            )


def _labelled(base: ConfigDict) -> ConfigDict:
    base = load_config(base)
    label_parts(base)
    return base
