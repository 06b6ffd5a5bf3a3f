"""Pretrained vectors from text files: GloVe's, and MIND's `.vec`."""

import codecs
import contextlib
import dataclasses
import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from nnr_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Vectors:
    tokens: list[str]
    values: np.ndarray

    @classmethod
    def empty(cls, width: int) -> "Vectors":
        return cls([], np.zeros((0, width), np.float32))

    @property
    def width(self) -> int:
        return self.values.shape[1]


def read_vectors(path: Path, wanted: Iterable[str]) -> Vectors:
    """The vectors of the wanted tokens. Only their lines are parsed, so the file may be huge."""
    missing = {token.encode() for token in wanted}
    found: dict[str, np.ndarray] = {}
    width = 0
    with _open(path) as file:
        for number, line in enumerate(file, 1):
            if not width:
                line = line.removeprefix(codecs.BOM_UTF8)
                width = _width_of(line.split())
            head = line.split(maxsplit=1)
            if not width or not head or head[0] not in missing:
                continue
            token, *numbers = line.split()
            if len(numbers) > width and not _is_number(numbers[-width - 1]):
                continue  # GloVe has a few words with spaces, such as "at name@domain.com".
            found[token.decode()] = _parse(numbers, width, f"{path}, line {number}")
            missing.remove(token)
    if not width:
        raise InputError(f"{path} holds no vectors: expected lines of a word and its numbers")
    return Vectors(list(found), np.array(list(found.values()), np.float32).reshape(-1, width))


@contextlib.contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with path.open("rb", buffering=1 << 20) as file:
            yield file
        return
    try:
        with zipfile.ZipFile(path) as archive:
            names = [
                name
                for name in archive.namelist()
                if name.endswith((".txt", ".vec")) and not name.startswith("__MACOSX/")
            ]
            if len(names) != 1:
                held = ", ".join(names) or "none"
                raise InputError(f"{path} must hold one .txt or .vec file, but has: {held}")
            with archive.open(names[0]) as member:
                yield io.BufferedReader(member, 1 << 20)  # type: ignore[type-var]
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is a damaged or truncated zip ({error})") from None


def _width_of(cells: list[bytes]) -> int:
    """How many numbers end the line: none for a blank line or word2vec's `count width` header."""
    if len(cells) == 2 and all(cell.isdigit() for cell in cells):
        return 0
    return next((n for n, cell in enumerate(cells[:0:-1]) if not _is_number(cell)), len(cells[1:]))


def _is_number(cell: bytes) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _parse(numbers: list[bytes], width: int, source: str) -> np.ndarray:
    if len(numbers) != width:
        raise InputError(f"{source}: {len(numbers)} numbers, where the first vector has {width}")
    with contextlib.suppress(ValueError):
        vector = np.array([float(number) for number in numbers], np.float32)
        if np.isfinite(vector).all():
            return vector
    raise InputError(f"{source}: the vector holds something other than finite numbers")
