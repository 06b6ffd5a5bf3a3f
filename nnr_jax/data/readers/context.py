"""Finds the columns of a log that hold a number for each impression."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.context import is_known_too_late
from nnr_jax.data.readers.blocks import Block, Column, is_list
from nnr_jax.data.text import as_text

# How files spell a truth value or a gap.
SPELLINGS = {"true": "1", "false": "0"} | dict.fromkeys(("", "na", "<na>", "none", "null"), "nan")


def context_columns(block: Block, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Those of these columns that hold numbers which are known before the click, in fp32."""
    found = {name: _numbers(block.columns[name]) for name in names if not is_known_too_late(name)}
    return {name: values for name, values in found.items() if values is not None}


def _numbers(cells: Column) -> np.ndarray | None:
    """The cells as numbers with NaN in their gaps, or None if any cell is something else."""
    if isinstance(cells, pd.Series):
        if not all(map(pd.api.types.is_scalar, cells.dropna().iloc[:1])):
            return None
    elif is_list(cells.type):
        return None
    try:
        coded = as_text(cells).fill_null("").dictionary_encode()
        words = pc.utf8_lower(pc.utf8_trim_whitespace(coded.dictionary)).to_pylist()
        numbers = pa.array([SPELLINGS.get(word, word) for word in words]).cast(pa.float32())
    except pa.ArrowException:
        return None
    values = numbers.to_numpy()[coded.indices.to_numpy()]
    return np.where(np.isinf(values), np.float32(np.nan), values)
