"""Parses `behaviors.parquet`, and joins each user's row of `history.parquet` to it."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.behaviors import MISSING, Missing, impression_table, refuse_long_lists
from nnr_jax.data.ebnerd.parquet import read_blocks
from nnr_jax.data.location import Location
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import EBNERD
from nnr_jax.data.tsv import Block, line_error

SHOWN, CLICKED = "article_ids_inview", "article_ids_clicked"
READ, READ_AT = "article_id_fixed", "impression_time_fixed"
NEVER = np.datetime64("NaT", "s")


@dataclasses.dataclass(frozen=True)
class _Histories:
    """A row for each of `users`, and a last, empty one for any other user."""

    users: pd.Index
    latest: Ragged
    lengths: np.ndarray
    dropped: np.ndarray
    ends: np.ndarray

    @classmethod
    def read(cls, path: Location, ids: pa.Array, length: int, missing: Missing) -> "_Histories":
        users, lists, counts, ends = [], [], [], []
        for block in read_blocks(path, ("user_id", READ, READ_AT), may_be_null=(READ, READ_AT)):
            (clicks, words), stamps = _articles_of(block, READ, ids), block.columns[READ_AT]
            for row in np.flatnonzero(_lengths(stamps) != clicks.lengths)[:1]:
                raise block.error(row, f"{READ} and {READ_AT} differ in length")
            times, owners = _times(stamps.flatten()), clicks.owners()
            if ((times[1:] < times[:-1]) & (owners[1:] == owners[:-1])).any():
                order = np.lexsort((times, owners))
                clicks = clicks.with_values(clicks.values[order])
                words, times = words.take(order), times[order]
            kept = missing.drop_from(clicks, words, block)
            users += _text(block.columns["user_id"]).to_pylist()
            lists.append(kept.last(length).to_arrow())
            counts.append((kept.lengths, clicks.lengths - kept.lengths))
            last = np.where(clicks.lengths > 0, clicks.offsets[1:] - 1, -1)
            ends.append(np.append(times, NEVER)[last])
        index = pd.Index(users)
        for row in np.flatnonzero(index.duplicated())[:1]:
            raise line_error(path, row, f"the user {users[row]} has a history already")
        latest = Ragged.from_arrow(pa.concat_arrays([*lists, pa.array([[]], lists[0].type)]))
        lengths, dropped = (np.concatenate([*it, [0]]) for it in zip(*counts, strict=True))
        return cls(index, latest, lengths, dropped, np.concatenate([*ends, [NEVER]]))

    def rows_of(self, users: pa.Array) -> np.ndarray:
        coded = users.dictionary_encode()
        rows = self.users.get_indexer(coded.dictionary.to_pylist())[coded.indices.to_numpy()]
        return np.where(rows < 0, len(self.users), rows)


def parse_log(
    log: Location, history: Location, ids: pa.Array, history_length: int, drop_missing: bool
) -> pa.Table:
    missing, tables = Missing(EBNERD.articles), []
    histories = _Histories.read(history, ids, history_length, missing)
    required = ("impression_id", "user_id", "impression_time", SHOWN)
    for block in read_blocks(log, required, (CLICKED,), may_be_null=(SHOWN,)):
        users, times = _text(block.columns["user_id"]), _times(block.columns["impression_time"])
        rows = histories.rows_of(users)
        for row in np.flatnonzero(histories.ends[rows] > times)[:1]:
            raise block.error(
                row, f"the user's history runs past this impression; is {history} another split's?"
            )
        listed, words = _articles_of(block, SHOWN, ids)
        refuse_long_lists(block, listed.lengths)
        labels, labelled = _labels(block, listed, words, drop_missing)
        table = impression_table(
            {"id": _text(block.columns["impression_id"]), "user": users, "time": times},
            block.lines,
            history=histories.latest.take(rows),
            history_lengths=histories.lengths[rows],
            dropped_clicks=histories.dropped[rows],
            listed=listed,
            candidates=missing.drop_from(listed, words, block),
            labels=labels,
            labelled=labelled,
        )
        tables.append(table)
    if not drop_missing:
        missing.refuse()
    return pa.concat_tables(tables)


def _labels(
    block: Block, listed: Ragged, words: pa.Array, drop_missing: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the shown articles were clicked, and which impressions say so at all."""
    if CLICKED not in block.columns:
        return np.zeros(len(words), bool), np.zeros(len(listed), bool)
    lists = block.columns[CLICKED]
    coded = pa.concat_arrays([words, lists.flatten().cast(words.type)]).dictionary_encode()
    owners = np.concatenate([listed.owners(), np.repeat(np.arange(len(lists)), _lengths(lists))])
    keys = owners * len(coded.dictionary) + coded.indices.fill_null(-1).to_numpy()
    shown, clicked = map(pd.Index, np.split(keys, [len(words)]))
    labels = shown.isin(clicked)
    for click in np.flatnonzero(~clicked.isin(shown[labels]))[: int(not drop_missing)]:
        raise block.error(
            owners[len(words) + click],
            f"{lists.flatten()[click]} is clicked but not in view; to pass over such clicks, set "
            "data.drop_missing=True",
        )
    return labels, lists.is_valid().to_numpy(zero_copy_only=False)


def _articles_of(block: Block, column: str, ids: pa.Array) -> tuple[Ragged, pa.Array]:
    """A column's lists as positions in `ids`, and their values as given."""
    lists = block.columns[column]
    coded = lists.flatten().dictionary_encode(null_encoding="encode")
    positions = pc.index_in(_text(coded.dictionary), ids).fill_null(MISSING).to_numpy()
    return Ragged.from_lengths(
        positions[coded.indices.to_numpy()], _lengths(lists)
    ), lists.flatten()


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _text(values: pa.Array) -> pa.Array:
    return values.cast(pa.string())


def _times(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False).astype("datetime64[s]")
