"""Finds the columns of a log that hold a number for each impression."""

import contextlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.context import is_known_too_late
from nnr_jax.data.readers.blocks import Block, Column
from nnr_jax.data.text import as_text

# How files spell a gap, or a truth value.
GAPS = ("", "na", "n/a", "<na>", "none", "null")
SPELLINGS = {"true": "1", "false": "0"} | dict.fromkeys(GAPS, "nan")


def context_columns(block: Block, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Those of these columns that hold numbers which are known before the click. Gaps are NaN."""
    columns = {}
    for name in [name for name in names if not is_known_too_late(name)]:
        with contextlib.suppress(pa.ArrowException, OverflowError):
            values = _numbers(block.columns[name])
            values = np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)
            # Most columns fit half the memory. Long ids, by which counts may go, do not.
            is_exact = np.array_equal(short := values.astype(np.float32), values, equal_nan=True)
            columns[name] = short if is_exact else values
    return columns


def _numbers(cells: Column) -> np.ndarray:
    """The cells in fp64. Arrow raises an exception if any is not a number."""
    if isinstance(cells, pd.Series):
        is_mixed = pd.api.types.infer_dtype(cells) in ("mixed-integer", "categorical")
        cells = as_text(cells) if is_mixed else pa.Array.from_pandas(cells)
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        words = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        spelled = pc.index_in(words, pa.array(list(SPELLINGS), words.type))
        cells = pc.coalesce(pa.array(list(SPELLINGS.values()), words.type).take(spelled), words)
    return np.asarray(cells.cast(pa.float64(), safe=False))
