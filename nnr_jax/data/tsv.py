"""Tab-separated files, read in blocks of Arrow columns that remember their line numbers."""

import dataclasses
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.location import Frame, Location, Origin, refuse_lfs_pointer, unzipping
from nnr_jax.errors import InputError

MAX_LINE_CHARACTERS = 2_000_000
BLOCK_CHARACTERS = 1 << 24
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_UNDECODED = re.compile("[\udc80-\udcff\0]")


@dataclasses.dataclass(frozen=True)
class Layout:
    """A header row is known by a name like `header_word` over the column `header_column`."""

    columns: tuple[str, ...]
    header_column: str
    header_word: str


@dataclasses.dataclass(frozen=True)
class Block:
    path: Origin
    lines: np.ndarray
    columns: dict[str, pa.Array]

    def error(self, row: int | np.integer, cause: str) -> InputError:
        return line_error(self.path, self.lines[row], cause)


def line_error(path: Origin, line: int, cause: str) -> InputError:
    return InputError(f"{path}, {place(path, line)}: {cause}")


def place(path: Origin, line: int) -> str:
    has_rows = isinstance(path, Frame) or path.suffix == ".parquet"
    return f"{'row' if has_rows else 'line'} {line}"


def read_blocks(path: Location, layout: Layout) -> Iterator[Block]:
    numbers: list[int] = []
    rows: list[str] = []
    size, skipped_columns, found_any = 0, None, False
    for number, line in _lines(path):
        if skipped_columns is None:
            cells = line.split("\t")
            # pandas writes its index as a first column, under an empty name.
            has_extra = any(cell.strip() for cell in cells[len(layout.columns) :])
            skipped_columns = int(has_extra and cells[0] in ("", "0"))
            if _is_header(cells[skipped_columns:], layout, path, number):
                continue
        numbers.append(number)
        rows.append(line)
        found_any = True
        if (size := size + len(line)) >= BLOCK_CHARACTERS:
            yield _split(path, numbers, rows, layout, skipped_columns)
            numbers, rows, size = [], [], 0
    if not found_any:
        raise InputError(f"{path} is empty")
    if rows:
        yield _split(path, numbers, rows, layout, skipped_columns or 0)


def _lines(path: Location) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    with unzipping(path), path.open("r", encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if number == 1:
                refuse_lfs_pointer(path, line)
            if (number == 1 or not line.isascii()) and _UNDECODED.search(line):
                raise line_error(
                    path, number, "the text is not UTF-8, or has a NUL; save it as UTF-8"
                )
            if len(line) > MAX_LINE_CHARACTERS:
                limit = f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                raise line_error(path, number, limit)
            if not line.isspace():
                line = line.removesuffix("\n")
                yield number, _unquote(line) if '"' in line else line


def _unquote(line: str) -> str:
    """Undoes the quoting of pandas and spreadsheets. MIND has none, and leaves quotes open."""
    cells = line.split("\t")
    if not all(_QUOTED.fullmatch(cell) for cell in cells if '"' in cell):
        return line
    return "\t".join(cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in cells)


def _is_header(cells: list[str], layout: Layout, path: Location, number: int) -> bool:
    if cells == [str(index) for index in range(len(layout.columns))]:
        return True  # pandas' names for unnamed columns
    named = [
        n for n, cell in enumerate(cells) if re.fullmatch(layout.header_word, cell.strip().lower())
    ]
    if not named or re.search(r"[\d\[]", "".join(cells)):
        return False
    if layout.columns.index(layout.header_column) not in named:
        raise line_error(path, number, f"the columns must be {', '.join(layout.columns)}, in order")
    return True


def _split(path: Location, numbers: list[int], rows: list[str], layout: Layout, skip: int) -> Block:
    cells = pc.split_pattern(pa.array(rows), "\t")
    counts, expected = pc.list_value_length(cells).to_numpy(), skip + len(layout.columns)
    for row in np.flatnonzero(counts != expected):
        # Spreadsheets may add empty columns.
        if counts[row] < expected or "".join(rows[row].split("\t")[expected:]).strip():
            cause = f"expected {expected} tab-separated columns, found {counts[row]}"
            cause += "; save the file with tabs between its columns" * bool(counts[row] == 1)
            raise line_error(path, numbers[row], cause)
    columns = {name: pc.list_element(cells, n) for n, name in enumerate(layout.columns, skip)}
    return Block(path, np.array(numbers, np.int32), columns)
