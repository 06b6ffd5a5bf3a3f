"""Training batches: a seed's data order, its negatives, and a shape shared by all seeds."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from nnr_jax.batching.batch import Batch, lay_out, pad, shape_of
from nnr_jax.batching.catalogue import Array, GroupedArticles, Grouping, LengthGroups
from nnr_jax.batching.ladder import Ladder, doubled_to_fit
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import Log

LADDER_SAMPLES = 96
USUAL_MOST_CLICKS = 64


class TrainingBatch(NamedTuple):
    """`lists[impression, click]` points at the scores of that click and then of its negatives."""

    batch: Batch
    lists: Array
    mask: Array


class Draw(NamedTuple):
    """A tight batch, and how many clicks each of its impressions has."""

    batch: Batch
    clicks: np.ndarray


class Sampler:
    """Every impression of the log must have a click and a non-click."""

    def __init__(self, log: Log, grouping: Grouping, batch_size: int, negatives: int) -> None:
        impressions = log.impressions
        self.articles = GroupedArticles.of(log.articles, grouping.title_edges)
        self.size = len(impressions)
        self.batch_size = min(batch_size, self.size)
        self.steps_per_epoch = -(-self.size // batch_size)
        self._negatives = negatives
        self._personalised = grouping.personalised
        self._user_ids = log.user_ids
        self._history = self.articles.locate(impressions.history)
        self._history_groups = grouping.of_histories(impressions.history)
        shown = self.articles.locate(impressions.candidates)
        self._clicked = shown.where(impressions.labels.values)
        self._ignored = shown.where(~impressions.labels.values)
        self._most_clicks = np.minimum(self._clicked.lengths.max(), USUAL_MOST_CLICKS)

    def epoch(self, seeds: Sequence[int], epoch: int, start: int = 0) -> Iterator[TrainingBatch]:
        """The epoch's batches from number `start` on, with a leading axis of seeds."""
        steps = zip(*(self.draws(seed, epoch) for seed in seeds), strict=True)
        for draws in itertools.islice(steps, start, None):
            need = np.max([shape_of(draw.batch) for draw in draws], axis=0)
            yield self.stack(draws, self.ladder.shape_for(need))

    def draws(self, seed: int, epoch: int) -> Iterator[Draw]:
        random = np.random.default_rng([seed, epoch])
        order = random.permutation(self.size)
        for start in range(0, self.size, self.batch_size):
            yield self._draw(order[start : start + self.batch_size], random)

    def stack(self, draws: Sequence[Draw], shape: np.ndarray) -> TrainingBatch:
        most = doubled_to_fit(self._most_clicks, np.max([draw.clicks.max() for draw in draws]))
        batches = [self._pad(draw, shape, int(most)) for draw in draws]
        return jax.tree.map(lambda *arrays: np.stack(arrays), *batches)

    @functools.cached_property
    def ladder(self) -> Ladder:
        draws = itertools.chain.from_iterable(self.draws(0, epoch) for epoch in itertools.count())
        full = (draw for draw in draws if len(draw.clicks) == self.batch_size)
        samples = itertools.islice(full, LADDER_SAMPLES)
        return Ladder.fit(np.array([shape_of(draw.batch) for draw in samples]))

    def _draw(self, rows: np.ndarray, random: np.random.Generator) -> Draw:
        groups = self._history_groups
        rows = rows[np.argsort(groups.of_row[rows], kind="stable")]
        clicked = self._clicked.take(rows)
        negatives = deal(self._ignored.take(rows), self._negatives * clicked.lengths, random)
        lists = np.column_stack([clicked.values, negatives.reshape(-1, self._negatives)])
        batch = lay_out(
            self._user_ids[rows],
            self._history.take(rows),
            Ragged.from_lengths(lists.ravel(), lists.shape[1] * clicked.lengths),
            LengthGroups(groups.lengths, groups.of_row[rows]),
            self.articles.starts,
            personalised=self._personalised,
            encoded_ahead=False,
        )
        return Draw(batch, clicked.lengths)

    def _pad(self, draw: Draw, shape: np.ndarray, most_clicks: int) -> TrainingBatch:
        batch, pairs = pad(draw.batch, shape)
        mask = np.zeros((self.batch_size, most_clicks), bool)
        mask[: len(draw.clicks)] = np.arange(most_clicks) < draw.clicks[:, None]
        lists = np.zeros((*mask.shape, 1 + self._negatives), np.int32)
        lists[mask] = pairs.reshape(-1, 1 + self._negatives)
        return TrainingBatch(batch, lists, mask)


def deal(pool: Ragged, counts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`counts` values from each row, at random. None repeats before its row is used up."""
    shuffled = pool.values[np.argsort(pool.owners() + random.random(len(pool.values)))]
    hands = Ragged.from_lengths(np.empty(0), counts)
    rows = hands.owners()
    return shuffled[pool.offsets[rows] + hands.positions() % pool.lengths[rows]]
