"""A file or folder on disk, or inside a zip."""

import contextlib
import dataclasses
import hashlib
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from nnr_jax.errors import InputError
from nnr_jax.files import cache_folder, replacing

LFS_POINTER = "version https://git-lfs"
LARGE_FILE = 1 << 25
# A second change within a tick of the file system's clock would leave the same stamp.
SETTLED_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Frame:
    """Stands for a pandas frame wherever a file would be named. It has no files beside it."""

    name: str

    def __str__(self) -> str:
        return f"the {self.name} frame"

    def __truediv__(self, _: str) -> "Frame":
        return self


Location = Path | zipfile.Path
Origin = Location | Frame


@contextlib.contextmanager
def unzipping(path: Location) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is a damaged or truncated zip ({error}); get it again") from None


def enter(path: Path) -> Location:
    """The folder itself, the top of a zip, or a folder within one, as in `bundle.zip/train`."""
    if path.is_dir():
        return path
    if archive := zip_around(path):
        inner = enter(archive) / f"{path.relative_to(archive).as_posix()}/"
        if not inner.exists():
            raise InputError(f"{archive} has no folder {path.relative_to(archive)}")
        return inner
    with path.open("rb") as file:
        refuse_lfs_pointer(path, file.read(len(LFS_POINTER)).decode("latin-1"))
    if path.suffix.lower() != ".zip":
        raise InputError(f"{path} is neither a folder nor a zip; give the folder that holds it")
    with unzipping(path):
        return zipfile.Path(path)


def zip_around(path: Path) -> Path | None:
    return next((it for it in path.parents if it.suffix.lower() == ".zip" and it.is_file()), None)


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
    """The content's SHA-256. That of a large file is kept until the file changes in any way."""
    with unzipping(path), path.open("rb") as file:
        status = Path(path if isinstance(path, Path) else str(path.root.filename)).stat()
        memo = None
        if status.st_size >= LARGE_FILE and time.time() - status.st_ctime >= SETTLED_SECONDS:
            # Unlike the modification time, the change time cannot be set back.
            stamp = (str(path), status.st_ino, status.st_size, status.st_mtime, status.st_ctime_ns)
            memo = cache_folder() / "hashes" / hashlib.sha256(repr(stamp).encode()).hexdigest()
            with contextlib.suppress(OSError):
                return memo.read_text()
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    if memo:
        with contextlib.suppress(OSError), replacing(memo) as draft:
            draft.write_text(digest)
    return digest


def refuse_lfs_pointer(path: Location, start: str) -> None:
    if start.startswith(LFS_POINTER):
        raise InputError(f"{path}, line 1: a Git LFS pointer, not the data; run `git lfs pull`")
