"""Pretrained vectors from text files: GloVe's, word2vec's and MIND's `.vec`."""

import codecs
import contextlib
import dataclasses
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from nnr_jax.data.cache import cached
from nnr_jax.data.location import Location, enter, refuse_lfs_pointer, unzipping
from nnr_jax.data.tsv import MAX_LINE_CHARACTERS, line_error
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


def read_vectors(path: Location, wanted: Iterable[str]) -> Vectors:
    """The vectors of the wanted tokens. Only their numbers are parsed, so the file may be huge."""
    tokens = sorted(set(wanted))
    table = cached([path], tokens, lambda: _parse_file(_unzipped(path), tokens))
    vectors = table["vector"].combine_chunks()
    values = vectors.flatten().to_numpy().reshape(-1, vectors.type.list_size)
    return Vectors(table["token"].to_pylist(), values)


def _unzipped(path: Location) -> Location:
    if not isinstance(path, Path) or path.suffix.lower() != ".zip":
        return path
    root = enter(path)
    folders = [root, *(it for it in root.iterdir() if it.is_dir() and it.name != "__MACOSX")]
    files = [it for folder in folders for it in folder.iterdir() if it.suffix in (".txt", ".vec")]
    if len(files) != 1:
        held = ", ".join(file.name for file in files) or "none"
        raise InputError(f"{path} must hold one .txt or .vec file, but has: {held}")
    return files[0]


def _parse_file(path: Location, tokens: list[str]) -> pa.Table:
    missing = {token.encode() for token in tokens}
    found: dict[str, np.ndarray] = {}
    width, gap, gaps = 0, b" ", -1
    for number, line in _lines(path):
        token = line.split(maxsplit=1)[0]
        # Counting the gaps checks every line's width at a fraction of the cost of splitting it.
        if token not in missing and line.count(gap) == gaps:
            continue
        cells = line.split()
        count = _trailing_numbers(cells)
        if not width:
            if number == 1 and len(cells) == 2 and b"".join(cells).isdigit():
                continue  # word2vec's header
            if not count:
                raise line_error(path, number, "expected a word and its numbers, as UTF-8 text")
            width, gap = count, b"\t" if line.count(b"\t") >= count else b" "
            gaps = line.count(gap)
        # GloVe has a few words with spaces, such as "at name@domain.com". No token matches those.
        has_spaces = len(cells) > count + 1
        if count < width or (count > width and not has_spaces):
            raise line_error(path, number, f"{count} numbers, where the first vector has {width}")
        if token in missing and not has_spaces:
            missing.remove(token)
            found[token.decode()] = vector = np.array(list(map(float, cells[1:])), np.float32)
            if not np.isfinite(vector).all():
                raise line_error(path, number, "the vector is not finite")
    if not width:
        raise InputError(f"{path} holds no vectors")
    values = pa.array(np.array(list(found.values()), np.float32).ravel())
    vectors = pa.FixedSizeListArray.from_arrays(values, width)
    return pa.table({"token": pa.array(list(found), pa.string()), "vector": vectors})


def _lines(path: Location) -> Iterator[tuple[int, bytes]]:
    with unzipping(path), path.open("rb") as raw:
        file = io.BufferedReader(raw, 1 << 20)  # type: ignore[type-var]
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), b""), 1):
            if number == 1:
                line = line.removeprefix(codecs.BOM_UTF8)
                refuse_lfs_pointer(path, line.decode("latin-1"))
            if len(line) >= MAX_LINE_CHARACTERS:
                raise line_error(path, number, f"over the limit of {MAX_LINE_CHARACTERS:,} bytes")
            if line and not line.isspace():
                yield number, line


def _trailing_numbers(cells: list[bytes]) -> int:
    """The first cell is always part of the word."""
    count = 0
    with contextlib.suppress(ValueError):
        for cell in cells[:0:-1]:
            float(cell)
            count += 1
    return count
