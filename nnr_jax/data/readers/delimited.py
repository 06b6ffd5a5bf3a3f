"""Splits tab- and comma-separated files into cells, in blocks that remember their lines."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.location import Location, open_bytes, suffix_of
from nnr_jax.data.origin import Origin

MAX_LINE_CHARACTERS = 2_000_000
BLOCK_CHARACTERS = 1 << 24
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_UNDECODED = re.compile("[\udc80-\udcff]")


class Records(NamedTuple):
    """Rows that are not blank: the line on which each starts, and the list of its cells."""

    lines: np.ndarray
    cells: pa.Array
    separator: str


def read_records(path: Location, origin: Origin) -> Iterator[Records]:
    """A file's rows. The first line shows whether tabs, commas or semicolons divide the cells."""
    separator, width = None, None
    for first, lines in _line_blocks(path, origin):
        if opening := next((line for line in lines if not line.isspace()), None):
            separator = separator or _separator(opening, suffix_of(path))
            records = _split(first, lines, separator, width, origin)
            if len(records.lines):
                width = width or len(records.cells[0])
                yield records


def _separator(line: str, suffix: str) -> str:
    if suffix == ".tsv" and "\t" in line:
        return "\t"
    return max("\t,;", key=_QUOTED.sub("", line).count)


def _line_blocks(path: Location, origin: Origin) -> Iterator[tuple[int, list[str]]]:
    """The number of a block's first line, and its lines. No block ends within a quoted cell."""
    lines: list[str] = []
    first, size, quotes = 1, 0, 0
    with open_bytes(path) as content:
        file = io.TextIOWrapper(content, "utf-8-sig", "surrogateescape")
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
                raise origin.error(number, "the text is not UTF-8, or has a NUL; save it as UTF-8")
            if len(line) > MAX_LINE_CHARACTERS:
                limit = f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                raise origin.error(number, limit)
            lines.append(line)
            size += len(line)
            if '"' in line:
                quotes += line.count('"')
            if size >= BLOCK_CHARACTERS and quotes % 2 == 0:
                yield first, lines
                first, lines, size = number + 1, [], 0
    yield first, lines


def _split(
    first: int, lines: list[str], separator: str, width: int | None, origin: Origin
) -> Records:
    """`width` is the number of cells in the file's first row, once that has been read."""
    if separator != "\t":
        records, fault = _split_quoted(first, lines, separator)
        if fault:
            raise origin.error(*fault)
        return records
    # MIND has no quoting, and leaves quotes open. So quotes may hold tabs and line breaks only
    # where the lines differ in their tabs, and that reading explains more of them.
    plain = _split_plain(first, lines)
    if not (uneven := _first_uneven(plain, width)) or not any('"' in line for line in lines):
        return plain
    quoted, fault = _split_quoted(first, lines, separator)
    if fault and fault[0] > uneven and not _first_uneven(quoted, width):
        raise origin.error(*fault)
    return plain if fault else quoted


def _split_plain(first: int, lines: list[str]) -> Records:
    numbers = [number for number, line in enumerate(lines) if not line.isspace()]
    rows = (lines[number].removesuffix("\n") for number in numbers)
    text = pa.array([_unquote(row) if '"' in row else row for row in rows], pa.string())
    return Records(first + np.array(numbers, np.int32), pc.split_pattern(text, "\t"), "\t")


def _unquote(line: str) -> str:
    """Undoes the quoting of pandas and spreadsheets, if every quote in the line is theirs."""
    cells = line.split("\t")
    if not all(_QUOTED.fullmatch(cell) for cell in cells if '"' in cell):
        return line
    return "\t".join(cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in cells)


def _split_quoted(
    first: int, lines: list[str], separator: str
) -> tuple[Records, tuple[int, str] | None]:
    """The rows up to any broken quoting, and the line and cause of that."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    numbers, rows, start, fault = [], [], first, None
    try:
        for row in reader:
            if any(map(str.strip, row)):
                numbers.append(start)
                rows.append(row)
            start = first + reader.line_num
    except csv.Error as error:
        fault = (start, f"broken quoting ({error})".replace("\t", "\\t"))
    cells = pa.array(rows, pa.list_(pa.string()))
    return Records(np.array(numbers, np.int32), cells, separator), fault


def _first_uneven(records: Records, width: int | None) -> int | None:
    """The first line that has another number of cells than the first row."""
    counts = pc.list_value_length(records.cells).to_numpy()
    uneven = records.lines[counts != (width or counts[:1])]
    return uneven[0] if len(uneven) else None
