"""Reads the click histories that a log gives: with each impression, or in a table of users."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nnr_jax.data.origin import Origin
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.readers.article_ids import ArticleIds
from nnr_jax.data.readers.blocks import Block, as_lists, list_lengths
from nnr_jax.data.readers.candidates import word_error
from nnr_jax.data.readers.times import parse_times

NEVER = np.datetime64("NaT", "s")


class Histories(NamedTuple):
    """Each row's latest clicks, how many it had before the cut, and how many were dropped."""

    latest: Ragged
    lengths: np.ndarray
    dropped: np.ndarray

    @classmethod
    def empty(cls, rows: int) -> "Histories":
        zeros = np.zeros(rows, np.int64)
        return cls(Ragged.from_lengths(np.zeros(0, np.int32), zeros), zeros, zeros)

    @classmethod
    def of_lists(
        cls, block: Block, lists: pa.Array, articles: ArticleIds, length: int
    ) -> "Histories":
        words, counts = lists.flatten(), list_lengths(lists)
        clicks = Ragged.from_lengths(articles.rows_of(words), counts)
        kept = articles.drop_missing(clicks, words, word_error(block, counts))
        return cls(kept.last(length), kept.lengths, counts - kept.lengths)

    def take(self, rows: np.ndarray) -> "Histories":
        return Histories(self.latest.take(rows), self.lengths[rows], self.dropped[rows])


@dataclasses.dataclass(frozen=True)
class UserHistories:
    """A history for each of `users`, the time of its last click, and an empty one for any other."""

    origin: Origin
    users: pd.Index
    histories: Histories
    ends: np.ndarray

    @classmethod
    def read(
        cls, blocks: Iterable[Block], articles: ArticleIds, length: int
    ) -> "UserHistories | None":
        users, lines, parts, ends = [], [], [], []
        for block in blocks:
            block.require(["user", "history"])
            block.require_filled(["user"])
            lists, last = _in_order(block)
            parts.append(Histories.of_lists(block, lists, articles, length))
            users += block.ids("user").to_pylist()
            lines.append(block.lines)
            ends.append(last)
        if not parts:
            return None
        index = pd.Index(users)
        if index.has_duplicates:
            row = index.duplicated().argmax()
            cause = f"the user {users[row]} has a history already"
            raise block.origin.error(np.concatenate(lines)[row], cause)
        latest, lengths, dropped = zip(*parts, Histories.empty(1), strict=True)
        joined = Ragged.from_arrow(pa.concat_arrays([part.to_arrow() for part in latest]))
        histories = Histories(joined, np.concatenate(lengths), np.concatenate(dropped))
        return cls(block.origin, index, histories, np.concatenate([*ends, [NEVER]]))

    def of_impressions(self, block: Block, users: pa.Array) -> Histories:
        coded = users.dictionary_encode()
        rows = self.users.get_indexer(coded.dictionary.to_pylist())[coded.indices.to_numpy()]
        rows = np.where(rows < 0, len(self.users), rows)
        if not np.isnat(self.ends).all() and (late := self.ends[rows] > parse_times(block)).any():
            cause = (
                f"the user's history runs past this impression; is {self.origin} another split's?"
            )
            raise block.error(late.argmax(), cause)
        return self.histories.take(rows)


def _in_order(block: Block) -> tuple[pa.Array, np.ndarray]:
    """The histories, oldest click first if there are `times`, and the time of each one's last."""
    lists = as_lists(block.columns["history"])
    if "times" not in block.columns:
        return lists, np.full(len(block), NEVER)
    stamps, counts = as_lists(block.columns["times"]), list_lengths(lists)
    if (uneven := list_lengths(stamps) != counts).any():
        raise block.error(uneven.argmax(), "the history and its times differ in length")
    if not counts.any():
        return lists, np.full(len(block), NEVER)
    owners, offsets = np.repeat(np.arange(len(block)), counts), np.append(0, counts.cumsum())
    times = parse_times(Block(block.origin, block.lines[owners], {"time": stamps.flatten()}))
    times = times.astype("datetime64[s]")
    if ((times[1:] < times[:-1]) & (owners[1:] == owners[:-1])).any():
        order = np.lexsort((times, owners))
        lists = pa.LargeListArray.from_arrays(offsets, lists.flatten().take(order))
        times = times[order]
    return lists, np.where(counts > 0, times[offsets[1:] - 1], NEVER)
