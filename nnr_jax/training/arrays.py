"""Saves and loads trees of arrays as Orbax checkpoints, under any legal path."""

import contextlib
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnr_jax.errors import InputError

# Orbax numbers its saves across the process, so two threads' saves at once can fail.
_SAVING = threading.Lock()
# Orbax and TensorStore read a path as a pattern or a URL, in which such characters are special.
_SPECIAL = re.compile(r"[^\w .=+-]|\.__lock", re.ASCII)


def save_arrays(root: Path, folder: str, arrays: Any) -> None:
    """Writes `root/folder`. Every process must call this."""
    root.mkdir(parents=True, exist_ok=True)
    with _SAVING, _plainly_named(root) as plain:
        _orbax().save(plain / folder, arrays)


def load_arrays(root: Path, folder: str) -> Any:
    """Reads `root/folder` as NumPy's arrays, which suit any device."""
    try:
        with _plainly_named(root) as plain:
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
    with tempfile.TemporaryDirectory(prefix="nnr-jax-") as scratch:
        link = Path(scratch, "checkpoints")
        link.symlink_to(root, target_is_directory=True)
        yield link


def _orbax() -> Any:
    """Imported late, so that the first step need not wait for it."""
    from orbax.checkpoint import v1

    return v1
