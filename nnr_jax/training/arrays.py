"""Saves and loads trees of arrays as Orbax checkpoints, under any legal path."""

import contextlib
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnr_jax.errors import InputError
from nnr_jax.training import hosts

# Orbax numbers its operations across the process, so a save fails beside another thread's.
_ONE_AT_A_TIME = threading.Lock()
# Orbax and TensorStore read a path as a pattern or a URL, in which such characters are special.
_SPECIAL = re.compile(r"[^\w .=+-]|\.__lock")


def save_arrays(root: Path, folder: str, arrays: Any) -> None:
    """Writes `root/folder`. Every process must call this."""
    root.mkdir(parents=True, exist_ok=True)
    with _ONE_AT_A_TIME, _plainly_named(root) as plain:
        _orbax().save(plain / folder, arrays)


def load_arrays(root: Path, folder: str) -> Any:
    """Reads `root/folder` as NumPy's arrays, which suit any device."""
    try:
        with _ONE_AT_A_TIME, _plainly_named(root) as plain:
            return _orbax().load(plain / folder)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{root / folder} is missing or damaged; copy the whole workdir"
        ) from error


@contextlib.contextmanager
def _plainly_named(root: Path) -> Iterator[Path]:
    """The folder, through a link if its own path has a character that Orbax would misread."""
    if not any(_SPECIAL.search(part) for part in root.parts[1:]):
        yield root
        return
    # Orbax requires the same path of every process, so each host makes the first one's link.
    scratch = Path(hosts.on_main_process(lambda: tempfile.mkdtemp(prefix="nnr-jax-")))
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with contextlib.suppress(FileExistsError):
            (scratch / root.name).symlink_to(root, target_is_directory=True)
        yield scratch / root.name
        hosts.wait_for_all()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)  # This does not follow the link.


def _orbax() -> Any:
    """Imported late, so that the first step need not wait for it."""
    from orbax.checkpoint import v1

    return v1
