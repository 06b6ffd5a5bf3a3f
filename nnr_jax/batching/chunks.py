"""Evaluation batches: every pair of a log, with each distinct user's pairs side by side."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from nnr_jax.batching.batch import Batch, lay_out, pad, shape_of
from nnr_jax.batching.catalogue import GroupedArticles, Grouping, LengthGroups
from nnr_jax.data.ragged import Ragged, spans
from nnr_jax.data.tables import Log

PAIRS_PER_CHUNK = 8192
# Where each candidate meets each click, a chunk is sized by those meetings.
MEETINGS_PER_CHUNK = 8192


@dataclasses.dataclass(frozen=True)
class Chunks:
    """The first `sizes[i]` scores of `batches[i]` are real. They follow the log in `order`."""

    articles: GroupedArticles
    batches: list[Batch]
    sizes: list[int]
    order: np.ndarray
    candidates: Ragged

    @classmethod
    def of(cls, log: Log, grouping: Grouping) -> "Chunks":
        impressions = log.impressions
        articles = GroupedArticles.of(log.articles, grouping.title_edges)
        groups = grouping.of_histories(impressions.history)
        user_of = _distinct_users(log)
        batches, sizes, order = [], [], []
        for rows, length in zip(groups.members(), groups.lengths, strict=True):
            rows = rows[np.argsort(user_of[rows], kind="stable")]
            order.append(rows)
            size = MEETINGS_PER_CHUNK // length if grouping.candidate_aware else PAIRS_PER_CHUNK
            tight = [
                lay_out(
                    log.user_ids[users],
                    articles.locate(impressions.history.take(users)),
                    articles.locate(candidates),
                    LengthGroups((length,), np.zeros(len(users), np.uint8)),
                    articles.starts,
                    personalised=grouping.personalised,
                    encoded_ahead=True,
                )
                for users, candidates in _cut(impressions.candidates, rows, user_of, max(size, 1))
            ]
            if tight:
                shape = np.max([shape_of(batch) for batch in tight], axis=0).clip(min=1)
                sizes += [len(batch.pairs[0].users) for batch in tight]
                batches += [pad(batch, shape)[0] for batch in tight]
        return cls(articles, batches, sizes, np.concatenate(order), impressions.candidates)

    def in_log_order(self, scores: list[np.ndarray]) -> Ragged:
        """The batches' scores, lined up with the log's candidates."""
        real = np.concatenate(
            [chunk[:size] for chunk, size in zip(scores, self.sizes, strict=True)]
        )
        ordered = np.empty_like(real)
        starts, lengths = self.candidates.offsets[self.order], self.candidates.lengths[self.order]
        ordered[spans(starts, lengths)] = real
        return self.candidates.with_values(ordered)


def _distinct_users(log: Log) -> np.ndarray:
    """A number that impressions share when they have the same user id and the same history."""
    history = log.impressions.history
    keys = [log.user_ids[row].tobytes() + history[row].tobytes() for row in range(len(history))]
    return pd.factorize(np.array(keys, object))[0]


def _cut(
    candidates: Ragged, rows: np.ndarray, user_of: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, Ragged]]:
    """Runs of `size` pairs: for each user in the run, one of their impressions and their pairs."""
    shown = candidates.take(rows)
    firsts = np.flatnonzero(np.diff(user_of[rows], prepend=-1))
    offsets = np.append(shown.offsets[firsts], len(shown.values))
    for start in range(0, len(shown.values), size):
        stop = min(start + size, len(shown.values))
        first = np.searchsorted(offsets, start, side="right") - 1
        last = np.searchsorted(offsets, stop)
        bounds = offsets[first : last + 1].clip(start, stop) - start
        yield rows[firsts[first:last]], Ragged(shown.values[start:stop], bounds)
