"""Names the columns of a delimited file: by its header, or else by their order."""

import dataclasses
import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from nnr_jax.data.location import Location
from nnr_jax.data.origin import Origin
from nnr_jax.data.readers.blocks import Block
from nnr_jax.data.readers.delimited import Records, read_records
from nnr_jax.data.readers.names import meaning_of
from nnr_jax.errors import InputError

SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon"}
LONGEST_PREAMBLE = 10
# What pandas calls its index once it has read its own file back.
_INDEX = re.compile(r"Unnamed: \d+")


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a file's columns are.

    Attributes:
        order: The columns of a file without a header.
        names: For each column, a pattern for the names that a header may give it.
        keys: Columns whose names, all in one row, show that it is a header.
        required: Columns that are taken from their usual place if a header does not name them.
    """

    order: tuple[str, ...]
    names: Mapping[str, str]
    keys: tuple[str, ...]
    required: tuple[str, ...]


def read_delimited(path: Location, layout: Layout) -> Iterator[Block]:
    """A .tsv or .csv file's rows, as text."""
    origin, names, found_any = Origin(str(path), "line"), None, False
    for records in read_records(path, origin):
        if names is None:
            names, is_header = _names(records.cells[0].as_py(), layout)
            if not is_header:
                _refuse_preamble(records, layout, origin)
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise origin.error(records.lines[0], f"two columns are named {repeated[0]!r}")
            if is_header:
                records = records._replace(lines=records.lines[1:], cells=records.cells[1:])
        if len(records.lines):
            found_any = True
            yield _block(records, names, origin)
    if not found_any:
        raise InputError(f"{path} is empty")


def _names(cells: list[str], layout: Layout) -> tuple[list[str], bool]:
    """The columns' names, with "" for one to pass over, and whether these cells are a header."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    # pandas writes its index as a first column, under an empty name.
    index = [""] if len(cells) > len(layout.order) and cells[0] in ("", "0") else []
    own = cells[len(index) :]
    if own == [str(number) for number in range(len(layout.order))]:
        return [*index, *layout.order], True  # pandas' names for unnamed columns
    meanings = [meaning_of(cell, layout.names) for cell in own]
    known = set(filter(None, meanings))
    is_wordy = not re.search(r"[\d\[]", "".join(cells))
    if not (known >= set(layout.keys) or (is_wordy and len(known) > 1)):
        return [*index, *layout.order], False
    is_in_order = len(own) == len(layout.order) and all(
        meaning in (None, column) for meaning, column in zip(meanings, layout.order, strict=True)
    )
    if is_in_order and not known >= set(layout.required):
        return [*index, *layout.order], True
    return ["" if _INDEX.fullmatch(cell) else cell for cell in cells], True


def _refuse_preamble(records: Records, layout: Layout, origin: Origin) -> None:
    """Refuses a title or remarks above a table, which would be read as its first rows."""
    rows = records.cells[:LONGEST_PREAMBLE].to_pylist()
    is_title = len(rows[0]) > 1 and sum(bool(cell.strip()) for cell in rows[0]) == 1
    has_later_header = any(
        {meaning_of(cell, layout.names) for cell in row} >= set(layout.keys) for row in rows[1:]
    )
    if is_title or has_later_header:
        raise origin.error(records.lines[0], "this line stands above the table; delete it")


def _block(records: Records, names: list[str], origin: Origin) -> Block:
    counts = pc.list_value_length(records.cells).to_numpy()
    is_wrong = counts < len(names)
    # Spreadsheets may add empty columns.
    if (counts > len(names)).any():
        extra = pc.binary_join(pc.list_slice(records.cells, len(names)), "")
        is_wrong |= pc.not_equal(pc.utf8_trim_whitespace(extra), "").to_numpy(zero_copy_only=False)
    if len(wrong := np.flatnonzero(is_wrong)):
        kind = f"{SEPARATORS[records.separator]}-separated columns"
        cause = f"expected {len(names)} {kind}, found {counts[wrong[0]]}"
        if not wrong[0]:
            cause += "; a file with other columns than MIND's needs a header in its first line"
        raise origin.error(records.lines[wrong[0]], cause)
    columns = {name: pc.list_element(records.cells, n) for n, name in enumerate(names) if name}
    return Block(origin, records.lines, columns)
