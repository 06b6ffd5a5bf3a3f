"""Makes sure that a workdir is this run's own before anything is written to it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from nnr_jax.config.loading import flatten
from nnr_jax.data.sources import PLACES
from nnr_jax.errors import InputError
from nnr_jax.files import PARTIAL
from nnr_jax.storage.workdir import CONFIG, RESULTS, RUN, Workdir

LOCK = ".lock"
# These may change when a run goes on.
SAME_RUN: tuple[str, ...] = (
    "train.epochs",
    "train.seeds_at_once",
    "train.checkpoint_minutes",
    "train.refit",
)
SAME_RUN += ("compare.metric", "compare.margin", "compare.error_rate")
# These are compared by the content that they lead to.
SOURCES = tuple(f"data.{key}" for key in PLACES)
SOURCES += ("language_model.name",)


class Busy(InputError):
    """Another process holds the workdir."""


@contextlib.contextmanager
def claim(workdir: Workdir, config: ConfigDict, fingerprints: dict[str, Any]) -> Iterator[None]:
    """The lock is the operating system's, so it ends with the process."""
    workdir.path.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(workdir.path / LOCK, timeout=0))
        except filelock.Timeout:
            raise Busy(f"{workdir.path} is in use by another process") from None
        require_own(workdir, config, fingerprints)
        yield


def contents(folder: Path) -> set[str]:
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    return {name for name in names if not name.startswith((LOCK, PARTIAL))}


def require_own(workdir: Workdir, config: ConfigDict, fingerprints: dict[str, Any]) -> None:
    if not (names := contents(workdir.path)):
        return
    if RUN not in names:
        raise InputError(f"{workdir.path} holds files that are not a run's; give another --workdir")
    differences = list(data_differences(workdir.fingerprints(), fingerprints))
    if CONFIG in names:
        differences += config_differences(workdir.config(), config)
    if differences:
        raise InputError(
            f"{workdir.path} holds a different run ({'; '.join(differences)}); "
            "give another --workdir"
        )


def config_differences(stored: ConfigDict, config: ConfigDict) -> Iterator[str]:
    before = dict(flatten(stored))
    for key, value in flatten(config):
        if not _may_become(key, before[key], value):
            yield f"{key} is {before[key]!r} there and {value!r} here"


def _may_become(key: str, before: Any, now: Any) -> bool:
    if key == "train.epochs":
        return now >= before
    if key == "seeds":
        return set(now) >= set(before)
    return now == before or key in SAME_RUN + SOURCES


def is_finished(workdir: Workdir, config: ConfigDict, fingerprints: dict[str, Any]) -> bool:
    require_own(workdir, config, fingerprints)
    if not (workdir.path / RESULTS).exists():
        return False
    stored = workdir.config()
    return all(stored[key] == config[key] for key in ("seeds", "train.epochs", "train.refit"))


def data_differences(stored: dict[str, Any], fingerprints: dict[str, Any]) -> Iterator[str]:
    for name in sorted(stored.keys() | fingerprints.keys()):
        before, now = stored.get(name), fingerprints.get(name)
        if before is None or now is None:
            yield f"data.{name} is given only {'here' if now else 'there'}"
        elif before != now:
            pairs = zip(before, now, strict=False) if isinstance(now, list) else ()
            files = sorted({file for old, new in pairs for file, _ in old.items() ^ new.items()})
            yield f"data.{name} has other content" + (f" in {', '.join(files)}" if files else "")
