"""Files and folders, on disk or inside a zip."""

import bz2
import contextlib
import gzip
import hashlib
import io
import lzma
import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from nnr_jax.data import checksums
from nnr_jax.errors import InputError
from nnr_jax.files import cache_folder, user_path

Location = Path | zipfile.Path

LFS_POINTER = b"version https://git-lfs"
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
OTHER_ARCHIVES = (".tar", ".tgz", ".tbz2", ".txz", ".7z", ".rar", ".zst")
LARGE_FILE = 1 << 25
# A second change within a tick of the file system's clock would leave the same stamp.
FINE_TICK_SECONDS, COARSE_TICK_SECONDS = 0.05, 5
MOST_LISTED = 12

_hashes: dict[str, str] = {}


def existing(setting: str, path: str | os.PathLike) -> Path:
    """The absolute form of a path that a user gave. It may lead into a zip."""
    resolved = user_path(path).resolve()
    if not on_disk(resolved).exists():
        raise InputError(f"{setting}: {resolved} does not exist")
    locate(resolved)
    return resolved


def on_disk(path: Location) -> Path:
    """The file itself, or the zip that it lies in."""
    if isinstance(path, zipfile.Path):
        return Path(str(path.root.filename))
    zips = (parent for parent in path.parents if parent.suffix.lower() == ".zip")
    return next((parent for parent in zips if parent.is_file()), path)


def locate(path: Location) -> Location:
    """What a path stands for: itself, or a member of a zip, as in `bundle.zip/train`."""
    if isinstance(path, zipfile.Path) or (archive := on_disk(path)) == path:
        return path
    root, name = enter(archive), path.relative_to(archive).as_posix()
    if not (root / name).exists():
        raise InputError(f"{archive} has no {name}; it holds: {listing(root)}")
    return root / name


def enter(path: Path) -> Location:
    """The folder that a path stands for: itself, the top of a zip, or a folder within one."""
    found = locate(path)
    if found.is_dir():
        return found
    with open_bytes(found):
        if isinstance(found, Path) and suffix_of(found) == ".zip":
            return zipfile.Path(found)
    raise InputError(f"{path} is neither a folder nor a zip; give the folder that holds it")


def children(folder: Location) -> list[Location]:
    """A folder's files and subfolders, without those that operating systems add."""
    visible = (child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda child: child.name)


def listing(folder: Location) -> str:
    """A folder's content, for a message."""
    names = [f"{child.name}/" if child.is_dir() else child.name for child in children(folder)]
    if len(names) > MOST_LISTED:
        names[MOST_LISTED:] = [f"and {len(names) - MOST_LISTED:,} more"]
    return ", ".join(names) or "nothing"


def suffix_of(path: Location) -> str:
    """The suffix that tells a file's format: ".txt" for both `a.TXT` and `a.txt.gz`."""
    name = PurePath(path.name.lower())
    return PurePath(name.stem).suffix if name.suffix in DECOMPRESSORS else name.suffix


@contextlib.contextmanager
def open_bytes(path: Location) -> Iterator[IO[bytes]]:
    """A file's content, decompressed if its suffix says so. A damaged file gets one line."""
    if suffix_of(path) in OTHER_ARCHIVES:
        raise InputError(
            f"{path} is a {suffix_of(path)} archive, which cannot be read in place; unpack it, "
            "or pack its files as a zip"
        )
    with _explaining_damage(path), path.open("rb") as raw:
        file: Any = io.BufferedReader(raw, 1 << 20)
        if file.peek().startswith(LFS_POINTER):
            raise InputError(f"{path}, line 1: a Git LFS pointer, not the data; run `git lfs pull`")
        decompress = DECOMPRESSORS.get(PurePath(path.name).suffix.lower())
        yield io.BufferedReader(decompress(file), 1 << 20) if decompress else file


@contextlib.contextmanager
def _explaining_damage(path: Location) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
        # The decompressors raise OSErrors too, but only the system's have a number.
        if getattr(error, "errno", None):
            raise
        kind = "zip" if on_disk(path).suffix.lower() == ".zip" else "file"
        raise InputError(
            f"{path} is a damaged or truncated {kind} ({error}); get it again"
        ) from None


def fingerprint(path: Location) -> str:
    """The SHA-256 of a file's bytes. It is remembered until the file changes in any way."""
    status = on_disk(path).stat()
    tick = FINE_TICK_SECONDS if status.st_ctime_ns % 10**9 else COARSE_TICK_SECONDS
    if time.time() - status.st_ctime < tick:
        return _hash(path)
    # Unlike the modification time, the change time cannot be set back.
    stamp = repr((str(path), status.st_ino, status.st_size, status.st_mtime, status.st_ctime_ns))
    if stamp not in _hashes:
        _hashes[stamp] = _stored_hash(path, stamp) if status.st_size >= LARGE_FILE else _hash(path)
    return _hashes[stamp]


def _stored_hash(path: Location, stamp: str) -> str:
    entry = cache_folder() / "hashes" / hashlib.sha256(stamp.encode()).hexdigest()
    if stored := checksums.load(entry):
        return stored.to_pybytes().decode()
    digest = _hash(path)
    checksums.store(entry, digest.encode())
    return digest


def _hash(path: Location) -> str:
    with _explaining_damage(path), locate(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
