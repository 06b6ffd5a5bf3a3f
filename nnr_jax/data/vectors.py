"""Pretrained vectors from text files: GloVe's, word2vec's, fastText's and MIND's `.vec`."""

import codecs
import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from nnr_jax.data.cache import cached
from nnr_jax.data.location import Location, children, enter, listing, locate, open_bytes, suffix_of
from nnr_jax.data.origin import Origin
from nnr_jax.errors import InputError

MAX_LINE_BYTES = 2_000_000
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x1f\ufffd]")


@dataclasses.dataclass(frozen=True, repr=False)
class Vectors:
    """Tokens, and a row of `values` for each."""

    tokens: list[str]
    values: np.ndarray

    @classmethod
    def empty(cls, width: int) -> "Vectors":
        return cls([], np.zeros((0, width), np.float32))

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __repr__(self) -> str:
        return f"Vectors({len(self.tokens):,} tokens, {self.width} wide)"


def read_vectors(path: Location, wanted: Iterable[str], fold_case: bool = False) -> Vectors:
    """The vectors of the wanted tokens. Only their numbers are parsed, so the file may be huge.

    With `fold_case`, a token that has no vector takes that of its first other casing in the file.
    """
    tokens, file = sorted(set(wanted)), _text_file(path)
    table = cached([path], (tokens, fold_case), lambda: _parse_file(file, tokens, fold_case))
    vectors = table["vector"].combine_chunks()
    values = vectors.flatten().to_numpy().reshape(-1, vectors.type.list_size)
    return Vectors(table["token"].to_pylist(), values)


def _text_file(path: Location) -> Location:
    """The file itself, or the one file of vectors in a zip."""
    found = locate(path)
    if found.is_dir():
        raise InputError(f"{path} is a folder; give one of its files: {listing(found)}")
    if not isinstance(found, Path) or suffix_of(found) != ".zip":
        return found
    root = enter(found)
    folders = [root, *(child for child in children(root) if child.is_dir())]
    members = [child for folder in folders for child in children(folder) if child.is_file()]
    files = [file for file in members if suffix_of(file) in (".txt", ".vec")] or members
    if not files:
        raise InputError(f"{path} holds no vectors")
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise InputError(f"{path} holds several files ({names}); give one, as in {files[0]}")
    return files[0]


def _parse_file(path: Location, tokens: list[str], fold_case: bool) -> pa.Table:
    origin, missing = Origin(str(path), "line"), {token.encode() for token in tokens}
    found: dict[bytes, np.ndarray] = {}
    width, gap, gaps = 0, b" ", -1
    for number, line in _lines(path, origin):
        token = word = line.split(maxsplit=1)[0]
        if fold_case and word not in missing:
            token = _lower_case(word)
        is_wanted = token in missing and (token == word or token not in found)
        # Counting the gaps checks every line's width at a fraction of the cost of splitting it.
        if not is_wanted and line.count(gap) == gaps:
            continue
        cells = line.split()
        count = _trailing_numbers(cells)
        if not width:
            if len(cells) == 2 and b"".join(cells).isdigit() and number == 1:
                continue  # word2vec's header
            if b"\r" in line.strip():
                raise _unreadable(origin, number, line, "lines must end in LF or CRLF, not in CR")
            if not count or _is_binary(b"".join(cells[1:])):
                raise _unreadable(origin, number, line, "expected a word and its numbers")
            width, gap = count, b"\t" if line.count(b"\t") >= count else b" "
            gaps = line.count(gap)
        # GloVe has a few words with spaces, such as "at name@domain.com". No token matches those.
        has_spaces = len(cells) > count + 1
        if count < width or (count > width and not has_spaces):
            raise origin.error(number, f"{count} numbers, where the first vector has {width}")
        if is_wanted and not has_spaces:
            missing.discard(word)
            found[token] = np.array(list(map(float, cells[1:])), np.float32)
            if not np.isfinite(found[token]).all():
                raise origin.error(number, "the vector is not finite")
    if not width:
        raise InputError(f"{path} holds no vectors")
    values = pa.array(np.array(list(found.values()), np.float32).ravel())
    vectors = pa.FixedSizeListArray.from_arrays(values, width)
    return pa.table({"token": pa.array(list(found), pa.string()), "vector": vectors})


def _lines(path: Location, origin: Origin) -> Iterator[tuple[int, bytes]]:
    with open_bytes(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            if number == 1:
                line = line.removeprefix(codecs.BOM_UTF8)
            if len(line) >= MAX_LINE_BYTES:
                raise _unreadable(origin, number, line, f"over {MAX_LINE_BYTES:,} bytes long")
            if line and not line.isspace():
                yield number, line


def _lower_case(word: bytes) -> bytes:
    """The word as the tokeniser would write it."""
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", word.decode(errors="replace")).lower().encode()


def _trailing_numbers(cells: list[bytes]) -> int:
    """How many cells at the end are numbers. The first is always part of the word."""
    count = 0
    with contextlib.suppress(ValueError):
        for cell in cells[:0:-1]:
            float(cell)
            count += 1
    return count


def _is_binary(content: bytes) -> bool:
    return bool(_NOT_TEXT.search(content.decode(errors="replace")))


def _unreadable(origin: Origin, number: int, line: bytes, cause: str) -> InputError:
    if _is_binary(line):
        cause = (
            "the file is binary, or text that is not UTF-8; give the vectors as text, such as "
            "fastText's .vec or what gensim's save_word2vec_format(binary=False) writes"
        )
    return origin.error(number, cause)
