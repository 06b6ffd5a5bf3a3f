"""A file or folder on disk, or inside a zip."""

import contextlib
import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from nnr_jax.errors import InputError

Location = Path | zipfile.Path
LFS_POINTER = "version https://git-lfs"


@contextlib.contextmanager
def unzipping(path: Location) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is a damaged or truncated zip ({error}); get it again") from None


def enter(path: Path) -> Location:
    """The folder itself, or the top of a zip."""
    if path.is_dir():
        return path
    with path.open("rb") as file:
        refuse_lfs_pointer(path, file.read(len(LFS_POINTER)).decode("latin-1"))
    if path.suffix.lower() != ".zip":
        raise InputError(f"{path} is neither a folder nor a zip; give the folder that holds it")
    with unzipping(path):
        return zipfile.Path(path)


def folder_with(name: str, root: Location) -> Location:
    """`root`, or the one subfolder that wraps the files."""
    if (root / name).is_file():
        return root
    found = [child for child in root.iterdir() if child.is_dir() and (child / name).is_file()]
    if len(found) > 1:
        names = ", ".join(sorted(child.name for child in found))
        raise InputError(f"{root} holds several logs ({names}); give one of them")
    return found[0] if found else root


def fingerprint(path: Location) -> str:
    with unzipping(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def refuse_lfs_pointer(path: Location, start: str) -> None:
    if start.startswith(LFS_POINTER):
        raise InputError(f"{path}, line 1: a Git LFS pointer, not the data; run `git lfs pull`")
