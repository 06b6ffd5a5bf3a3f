"""Keeps an output from replacing an input, or a file of any run or study."""

from collections.abc import Iterable
from pathlib import Path

from nnr_jax.errors import InputError
from nnr_jax.runs.workdir import (
    CONFIG,
    CONTEXT,
    IMPRESSIONS,
    RESULTS,
    RUN,
    SEEN,
    VOCABULARIES,
    PathLike,
)
from nnr_jax.training import checkpoints

STUDY = "study.json"
# For the file that marks a folder: the names of what the folder owns.
OWNED = {
    RUN: (
        RUN,
        CONFIG,
        RESULTS,
        CONTEXT,
        IMPRESSIONS,
        SEEN,
        VOCABULARIES,
        checkpoints.HISTORY,
        checkpoints.FOLDER,
        "tensorboard",
        "refit_*",
    ),
    STUDY: (STUDY, "cells"),
}


def checked_output(out: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """The path to write to, unless writing there would destroy something."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{out} is a folder; give a file as --out")
    given = [Path(name).expanduser() for name in inputs if name]
    if path.exists() and any(other.exists() and path.samefile(other) for other in given):
        raise InputError(f"{out} is an input; give another --out")
    real = path.resolve()
    for inner in (real, *real.parents):
        for marker, owned in OWNED.items():
            if any(map(inner.match, owned)) and (inner.parent / marker).is_file():
                kind = marker.removesuffix(".json")
                raise InputError(
                    f"{out} belongs to the {kind} in {inner.parent}; give another --out"
                )
    return path
