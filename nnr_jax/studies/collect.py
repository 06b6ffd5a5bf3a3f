"""Finds the runs in folders, and the cells that studies have planned."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from nnr_jax.errors import InputError
from nnr_jax.evaluation.results import Results
from nnr_jax.files import user_path
from nnr_jax.runs.config.settings import Settings
from nnr_jax.runs.outputs import STUDY
from nnr_jax.runs.workdir import CONFIG, RESULTS, RUN, PathLike, Workdir
from nnr_jax.studies.axes import require_variant_name
from nnr_jax.studies.folder import StudyFolder
from nnr_jax.studies.plan import SET
from nnr_jax.studies.sweep import Sweep


@dataclasses.dataclass(frozen=True, eq=False)
class FoundRun:
    """A run, finished or not. A study's cell that has yet to start has no workdir.

    It has a `name` if the user gave it one, and `rank` is that name's place in the user's order.
    """

    settings: Settings
    fingerprints: dict[str, Any]
    workdir: Workdir | None = None
    results: Results | None = None
    varied: dict[str, Any] = dataclasses.field(default_factory=dict)
    temperature_source: str = SET
    sweep: Sweep = dataclasses.field(default_factory=list)
    error: str | None = None
    name: str = ""
    rank: int = 0
    is_baseline: bool = False

    @classmethod
    def in_workdir(cls, workdir: Workdir) -> "FoundRun":
        results = workdir.results() if workdir.has(RESULTS) else None
        return cls(workdir.settings(), workdir.fingerprints(), workdir, results)


def find_runs(folders: Iterable[PathLike]) -> tuple[list[FoundRun], list[str]]:
    """The runs in and below these folders, and a sentence on each that cannot be read."""
    found, remarks, seen = list[FoundRun](), [], set[Path]()
    for folder in [user_path(folder).resolve() for folder in folders]:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        is_new, runs, causes = folder not in seen, list[FoundRun](), []
        for path in _workdirs(folder, seen):
            try:
                runs += (
                    _cells(StudyFolder(path))
                    if (path / STUDY).exists()
                    else [FoundRun.in_workdir(Workdir(path))]
                )
            except InputError as error:
                causes.append(str(error))
        if is_new and not runs:
            raise InputError(causes[0] if causes else f"{folder} holds no run and no study")
        found += runs
        remarks += [
            f"Left out: {cause.replace(f'{folder.parent}{os.sep}', '')}" for cause in causes
        ]
    return found, remarks


def find_named_runs(named: Mapping[str, Any]) -> tuple[list[FoundRun], list[str]]:
    """The same for the folder or the folders of each name. The first name is the baseline."""
    found, remarks = list[FoundRun](), list[str]()
    for rank, (name, folders) in enumerate(named.items()):
        require_variant_name(name)
        runs, causes = find_runs(as_folders(folders))
        found += [dataclasses.replace(r, name=name, rank=rank, is_baseline=not rank) for r in runs]
        remarks += causes
    return found, remarks


def as_folders(given: Any) -> list[PathLike]:
    """One run or folder, or several, as a list."""
    folders = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not folders or not all(isinstance(folder, PathLike) for folder in folders):
        raise InputError(f"a report takes runs or their folders, not {given!r}")
    return folders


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


def _cells(study: StudyFolder) -> list[FoundRun]:
    compare = {key: value for key, value in study.base().items() if key.startswith("compare.")}
    found, fingerprints = [], study.fingerprints()
    names = study.variant_names()
    ranks = list(dict.fromkeys(names.of_cell.values()))
    for file in study.names():
        cell, name = study.cell(file), names.of_cell.get(file, "")
        run, error = FoundRun(cell.config, fingerprints), cell.error
        if cell.run and (workdir := Workdir(study.path / cell.run)).has(CONFIG):
            try:
                run = FoundRun.in_workdir(workdir)
            except InputError as unreadable:
                error = str(unreadable)
        found.append(
            dataclasses.replace(
                run,
                settings=run.settings.changed(compare),
                varied=cell.varied,
                temperature_source=cell.temperature_source,
                sweep=cell.sweep,
                error=None if run.results else error,
                name=name,
                rank=ranks.index(name) if name else 0,
                is_baseline=name == names.baseline,
            )
        )
    return found
