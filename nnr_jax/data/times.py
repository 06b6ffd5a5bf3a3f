"""Impression times, in whichever one form the whole file uses."""

import itertools

import numpy as np
import pandas as pd

from nnr_jax.data.tsv import Block

MIND_FORMAT = "%m/%d/%Y %I:%M:%S %p"
DATES = ("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d")
CLOCKS = ("%I:%M:%S %p", "%I:%M %p", "%H:%M:%S", "%H:%M")
FORMATS = ("ISO8601", *map(" ".join, itertools.product(DATES, CLOCKS)))


def parse_times(block: Block) -> np.ndarray:
    """MIND's own form has the month first. In any other, the dates themselves must settle that."""
    rows, texts = pd.factorize(block.columns["time"].to_pandas())
    texts = texts.str.split().str.join(" ")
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
    for row in np.flatnonzero(whole[0] != whole[-1])[:1]:
        raise block.error(
            row,
            f"the date {texts[rows[row]]!r} is ambiguous: day or month could come first; "
            "save times like 2019-11-09 18:42:51",
        )
    return whole[0]


def _read(texts: pd.Index, form: str) -> np.ndarray:
    times = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return times.tz_localize(None).to_numpy("datetime64[s]")
