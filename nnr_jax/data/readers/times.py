"""Impression times, in whichever one form the whole table uses."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.readers.blocks import Block, as_series
from nnr_jax.data.text import as_text
from nnr_jax.errors import InputError

MIND_FORMAT = "%m/%d/%Y %I:%M:%S %p"
DATES = ("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d")
CLOCKS = ("%I:%M:%S %p", "%I:%M %p", "%H:%M:%S", "%H:%M")
FORMATS = ("ISO8601", *map(" ".join, itertools.product(DATES, CLOCKS)))


def parse_times(block: Block) -> np.ndarray:
    """The `time` column in microseconds. Times with a zone are converted to UTC."""
    cells = block.columns["time"]
    if isinstance(cells, pa.Array) and pa.types.is_timestamp(cells.type):
        return cells.to_numpy(zero_copy_only=False).astype("datetime64[us]", copy=False)
    cells = as_series(cells).infer_objects()
    if pd.api.types.is_datetime64_any_dtype(cells):
        return _in_utc(pd.DatetimeIndex(cells))
    if pd.api.types.is_numeric_dtype(cells):
        raise InputError(
            f"{block.origin}: the times are bare numbers; convert them with pandas.to_datetime"
        )
    coded = as_text(block.columns["time"]).dictionary_encode()
    texts = pc.binary_join(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(coded.dictionary)), " ")
    return _parse_texts(block, pd.Index(texts.to_pandas()), coded.indices.to_numpy())


def _parse_texts(block: Block, texts: pd.Index, rows: np.ndarray) -> np.ndarray:
    """MIND's own form has the month first. In any other, the dates themselves must settle that."""
    readings = {}
    for form in FORMATS:
        if not np.isnat(_read(texts[:1], form)[0]):
            readings[form] = _read(texts, form)[rows]
            if form == MIND_FORMAT and not np.isnat(readings[form]).any():
                return readings[form]
    whole = [times for times in readings.values() if not np.isnat(times).any()]
    if not whole:
        row = max((np.isnat(times).argmax() for times in readings.values()), default=0)
        expected = "those above it" if row else "11/9/2019 6:42:51 PM or 2019-11-09 18:42:51"
        raise block.error(
            row, f"cannot read the time {texts[rows[row]]!r}; expected one like {expected}"
        )
    if (ambiguous := whole[0] != whole[-1]).any():
        row = ambiguous.argmax()
        raise block.error(
            row,
            f"the date {texts[rows[row]]!r} is ambiguous: day or month could come first; "
            "write times like 2019-11-09 18:42:51",
        )
    return whole[0]


def _read(texts: pd.Index, form: str) -> np.ndarray:
    return _in_utc(pd.to_datetime(texts, format=form, errors="coerce", utc=True))


def _in_utc(times: pd.DatetimeIndex) -> np.ndarray:
    return (times.tz_convert(None) if times.tz else times).to_numpy("datetime64[us]")
