"""Finds the runs in folders, and the cells that studies have planned."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.config.loading import complete
from nnr_jax.data.split import Note
from nnr_jax.errors import InputError
from nnr_jax.results import Results
from nnr_jax.storage.workdir import CONFIG, RESULTS, RUN, Workdir
from nnr_jax.studies.folder import STUDY, StudyFolder
from nnr_jax.studies.planning import SET


@dataclasses.dataclass
class Found:
    """A run, finished or not. A cell that has yet to start has no `store`."""

    config: ConfigDict
    fingerprints: dict[str, Any]
    store: Workdir | None = None
    results: Results | None = None
    varied: dict[str, Any] = dataclasses.field(default_factory=dict)
    temperature_source: str = SET
    sweep: list[tuple[float, float | None]] = dataclasses.field(default_factory=list)
    error: str | None = None

    @classmethod
    def in_workdir(cls, store: Workdir) -> "Found":
        results = store.results() if (store.path / RESULTS).exists() else None
        return cls(store.config(), store.fingerprints(), store, results)


def find(folders: Iterable[str | os.PathLike], note: Note) -> list[Found]:
    """What cannot be read is noted and passed over."""
    found, seen = list[Found](), set[Path]()
    for folder in [Path(folder).expanduser().resolve() for folder in folders]:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        before = len(found), len(seen)
        causes = []
        for path in _workdirs(folder, seen):
            try:
                found += (
                    _study(path) if (path / STUDY).exists() else [Found.in_workdir(Workdir(path))]
                )
            except InputError as error:
                causes.append(str(error))
                note(f"Left out: {str(error).replace(str(folder.parent) + os.sep, '')}")
        if len(found) == before[0] and len(seen) > before[1]:
            raise InputError(causes[0] if causes else f"{folder} holds no run and no study")
    return found


def _workdirs(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder in seen:
        return
    seen.add(folder)
    if (folder / STUDY).exists() or (folder / RUN).exists():
        yield folder
        return
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith("."):
            yield from _workdirs(child.resolve(), seen)


def _study(path: Path) -> list[Found]:
    study, found = StudyFolder(path), []
    compare, fingerprints = study.base().compare, study.fingerprints()
    for cell in study.cells().values():
        run = Found(complete(cell.config), fingerprints)
        if cell.run and (path / cell.run / CONFIG).exists():
            try:
                run = Found.in_workdir(Workdir(path / cell.run))
            except InputError as error:
                cell.error = str(error)
        run.config.compare.update(compare)
        known = {name: getattr(cell, name) for name in ("varied", "temperature_source", "sweep")}
        if cell.error:
            known.update(error=cell.error, results=None)
        found.append(dataclasses.replace(run, **known))
    return found
