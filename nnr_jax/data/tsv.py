"""Tab-separated files, read in blocks of Arrow columns that remember their line numbers."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.errors import InputError

BLOCK_CHARACTERS = 1 << 24


@dataclasses.dataclass(frozen=True)
class Block:
    path: Path
    lines: np.ndarray
    columns: dict[str, pa.Array]

    def error(self, row: int | np.integer, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {cause}")


def read_blocks(path: Path, names: Sequence[str]) -> Iterator[Block]:
    """The file's rows that are not blank. Quotes mean nothing: MIND's titles leave them open."""
    first_line = 1
    try:
        with path.open(encoding="utf-8-sig", newline="\n") as file:
            while lines := file.readlines(BLOCK_CHARACTERS):
                filled = np.flatnonzero([not line.isspace() for line in lines])
                if len(filled):
                    yield _split(path, pa.array(lines).take(filled), first_line + filled, names)
                first_line += len(lines)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _split(path: Path, rows: pa.Array, lines: np.ndarray, names: Sequence[str]) -> Block:
    block = Block(path, lines, {})
    cells = pc.split_pattern(pc.ascii_rtrim(rows, "\r\n"), "\t")
    counts = pc.list_value_length(cells).to_numpy()
    for row in np.flatnonzero(counts != len(names))[:1]:
        raise block.error(row, f"expected {len(names)} tab-separated columns, found {counts[row]}")
    block.columns.update({name: pc.list_element(cells, index) for index, name in enumerate(names)})
    return block
