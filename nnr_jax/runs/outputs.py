"""Keeps an output from replacing an input, or a file of any run, study or report."""

from collections.abc import Iterable
from pathlib import Path

from nnr_jax.errors import InputError
from nnr_jax.files import user_path
from nnr_jax.runs.workdir import (
    CONFIG,
    CONTEXT,
    FACTS,
    IMPRESSIONS,
    RESULTS,
    RUN,
    SEEN,
    VOCABULARIES,
    PathLike,
)
from nnr_jax.training import checkpoints

STUDY, REPORT_MANIFEST = "study.json", ".report.json"
RUN_FILES = (RUN, CONFIG, RESULTS, CONTEXT, IMPRESSIONS, FACTS, SEEN, checkpoints.HISTORY)
RUN_FOLDERS = (VOCABULARIES, checkpoints.FOLDER, "tensorboard", "refit_*")
# For each kind of folder: the file that marks it, and the names of all else that it owns.
OWNED = {
    "run": (RUN, (*RUN_FILES, *RUN_FOLDERS)),
    "study": (STUDY, ("cells",)),
    "report": (
        REPORT_MANIFEST,
        ("report.html", "table.md", "table.tex", "results.csv", "slices.csv"),
    ),
}


def checked_output(out: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """The path to write to, unless writing there would destroy something."""
    path = user_path(out)
    if path.is_dir():
        raise InputError(f"{out} is a folder; give a file as --out")
    given = [user_path(name) for name in inputs if name]
    if path.exists() and any(other.exists() and path.samefile(other) for other in given):
        raise InputError(f"{out} is an input; give another --out")
    _require_unowned(out)
    return path


def checked_folder(out: PathLike) -> Path:
    """The folder to write, which must be new or empty."""
    path = user_path(out).resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{out} exists already; give a new folder as --out")
    _require_unowned(out)
    return path


def _require_unowned(out: PathLike) -> None:
    real = user_path(out).resolve()
    for inner in (real, *real.parents):
        for kind, (marker, owned) in OWNED.items():
            if any(map(inner.match, (marker, *owned))) and (inner.parent / marker).is_file():
                raise InputError(
                    f"{out} belongs to the {kind} in {inner.parent}; give another --out"
                )
