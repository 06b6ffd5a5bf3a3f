"""Gathers a log with a row for each shown article into impressions."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.leaks import LONGEST_IMPRESSION
from nnr_jax.data.readers.blocks import Block, concatenate, is_missing
from nnr_jax.data.readers.candidates import CANDIDATE_LINES, parse_labels
from nnr_jax.data.readers.context import context_columns
from nnr_jax.data.readers.names import SHOWN_NAMES, log_names, with_standard_names
from nnr_jax.data.readers.times import parse_times
from nnr_jax.data.text import as_text

# Without ids, a user's impressions this close together may be pieces of one. It is a fault of the
# log where more than this share are such pieces and have only clicks or only non-clicks.
PIECES_APART, MOST_PIECES = np.timedelta64(5, "s"), 0.1


def by_impression(blocks: Iterable[Block]) -> Iterator[Block]:
    """A log's blocks under the standard names, with a row for each impression."""
    named = (with_standard_names(block, log_names(block.columns)) for block in blocks)
    for first in named:
        rest = itertools.chain([first], named)
        if log_names(first.columns) is SHOWN_NAMES:
            yield _grouped(concatenate(list(rest)))
        else:
            yield from rest


def _grouped(block: Block) -> Block:
    """The impressions in the order of their first rows. Each has the cells of its earliest row."""
    block.require_filled(["user", "time", "article"])
    block.require_ids("user")
    times, users = parse_times(block), block.ids("user").dictionary_encode().indices.to_numpy()
    numbers = _impression_numbers(block, users, times)
    offsets = np.append(0, np.cumsum(np.bincount(numbers)))
    order, by_time = np.argsort(numbers, kind="stable"), np.lexsort((times, numbers))
    earliest, latest = by_time[offsets[:-1]], by_time[offsets[1:] - 1]
    if (too_long := times[latest] - times[earliest] > LONGEST_IMPRESSION).any():
        first, last = earliest[too_long.argmax()], latest[too_long.argmax()]
        raise block.error(
            last,
            f"the impression {block.ids('impression')[last]} has another row over an hour earlier "
            f"({block.origin.unit} {block.lines[first]}); give each impression its own id",
        )
    shown = {"candidates": block.ids("article"), CANDIDATE_LINES: pa.array(block.lines)}
    if "clicked" in block.columns and not is_missing(block.columns["clicked"]).all():
        block.require_filled(["clicked"])
        shown["labels"] = as_text(block.columns["clicked"])
        if "impression" not in block.columns:
            clicked = parse_labels(shown["labels"]).to_numpy(bool, na_value=False)
            shares = np.bincount(numbers, clicked) / np.diff(offsets)
            _refuse_pieces(block, earliest, users, times, one_class=shares % 1 == 0)
    others = {n: cells for n, cells in block.columns.items() if n not in ("article", "clicked")}
    others.pop("labels", None)
    # A number that differs within an impression may tell what was clicked, and is no context.
    for name, values in context_columns(block, others.keys() - SHOWN_NAMES.keys()).items():
        if not np.array_equal(values, values[earliest[numbers]], equal_nan=True):
            others[name] = pa.repeat("differs", len(block))
    impressions = block.with_columns(others).take(earliest)
    lists = {n: pa.ListArray.from_arrays(offsets, cells.take(order)) for n, cells in shown.items()}
    return impressions.with_columns(impressions.columns | lists)


def _impression_numbers(block: Block, users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Rows with an id are grouped by it and their user, and the others by their user and time."""
    keys = {"user": users, "time": times.astype(np.int64)}
    if "impression" in block.columns:
        ids = block.ids("impression")
        keys["id"] = ids.dictionary_encode().indices.to_numpy()
        keys["time"] = np.where(pc.equal(ids, "").to_numpy(zero_copy_only=False), keys["time"], 0)
    return pd.DataFrame(keys).groupby(list(keys), sort=False).ngroup().to_numpy()


def _refuse_pieces(
    block: Block, rows: np.ndarray, users: np.ndarray, times: np.ndarray, one_class: np.ndarray
) -> None:
    """Refuses a log without ids in which the rows of an impression seem to differ in time."""
    order = np.lexsort((times[rows], users[rows]))
    rows, one_class = rows[order], one_class[order]
    is_close = (np.diff(users[rows]) == 0) & (np.diff(times[rows]) <= PIECES_APART)
    pieces = is_close & (one_class[1:] | one_class[:-1])
    if pieces.sum() > MOST_PIECES * len(rows):
        raise block.error(
            rows[1:][pieces.argmax()],
            "this row is only seconds after another of its user, so the rows of one impression "
            "seem to differ in time; add an 'impression' column of ids, or give them one time",
        )
