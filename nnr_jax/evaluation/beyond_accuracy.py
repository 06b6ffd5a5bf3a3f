"""Metrics of what each ranking's top k are like, whatever was clicked. All run from 0 to 1."""

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np
from scipy import sparse

from nnr_jax.data.ragged import Ragged, spans
from nnr_jax.data.tables import Impressions

BY_IMPRESSION = ("diversity", "personalisation", "novelty")
KINDS = (*BY_IMPRESSION, "coverage")


def names(ks: Iterable[int], kinds: Iterable[str] = KINDS) -> list[str]:
    """The metrics' names, such as "diversity@5"."""
    return [f"{kind}@{k}" for kind in kinds for k in ks]


def is_beyond_accuracy(name: str) -> bool:
    return name.rpartition("@")[0] in KINDS


@dataclasses.dataclass(frozen=True)
class BeyondAccuracy:
    """Measures rankings of one log. `categories` numbers each article's."""

    impressions: Impressions
    categories: np.ndarray
    ks: tuple[int, ...]

    def measure(self, scores: Ragged) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        """The metrics that each impression has, and those of the log as a whole."""
        each, whole, best = {}, {}, self._best(scores, max(self.ks, default=0))
        for k in self.ks:
            top = best.where(best.positions() < k)
            shares = self._category_shares(top)
            each[f"diversity@{k}"] = diversity(shares)
            each[f"personalisation@{k}"] = personalisation(shares, self._history_shares)
            each[f"novelty@{k}"] = _means(top.with_values(self._novelty[top.values]))
            whole[f"coverage@{k}"] = _distinct(top) / self._shown
        return each, whole

    def _best(self, scores: Ragged, count: int) -> Ragged:
        """Each impression's best articles, in order."""
        lengths = np.minimum(scores.lengths, count)
        best = Ragged.from_lengths(np.empty(lengths.sum(), np.int32), lengths)
        for rows, places in self._shuffled if count else ():
            padded = np.where(places < 0, np.inf, -scores.values[places])
            order = np.argsort(padded, axis=1, kind="stable")[:, :count]
            chosen = np.take_along_axis(places, order, axis=1)
            own = spans(best.offsets[rows], lengths[rows])
            best.values[own] = self.impressions.candidates.values[chosen[chosen >= 0]]
        return best

    @functools.cached_property
    def _shuffled(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Where each list's scores lie, and -1 for padding. Their random order breaks ties."""
        shown, random, blocks = self.impressions.candidates, np.random.default_rng(0), []
        for rows, width in shown.by_width():
            steps = random.permuted(np.tile(np.arange(width), (len(rows), 1)), axis=1)
            is_real = steps < shown.lengths[rows, None]
            blocks.append((rows, np.where(is_real, shown.offsets[rows, None] + steps, -1)))
        return blocks

    @functools.cached_property
    def _history_shares(self) -> sparse.csr_array:
        return self._category_shares(self.impressions.history)

    @functools.cached_property
    def _shown(self) -> int:
        return _distinct(self.impressions.candidates)

    @functools.cached_property
    def _novelty(self) -> np.ndarray:
        """1 - log(1 + its readers) / log(1 + all users): self-information over its maximum."""
        log = self.impressions
        users = log.users.dictionary_encode().indices.to_numpy()
        shape, reads = (users.max() + 1, len(self.categories)), []
        for clicks in (log.history, log.candidates.where(log.labels.values)):
            cells = (users[clicks.owners()], clicks.values)
            reads.append(sparse.csr_array((np.ones(len(clicks.values), bool), cells), shape))
        readers = np.bincount((reads[0] + reads[1]).indices, minlength=shape[1])
        return 1 - np.log1p(readers) / np.log1p(shape[0])

    def _category_shares(self, articles: Ragged) -> sparse.csr_array:
        distinct, numbers = self._numbered
        weights = np.repeat(1 / articles.lengths.clip(min=1), articles.lengths)
        shares = sparse.csr_array(
            (weights, numbers[articles.values], articles.offsets.copy()),
            (len(articles), len(distinct)),
        )
        shares.sum_duplicates()
        return shares

    @functools.cached_property
    def _numbered(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.categories, return_inverse=True)


def diversity(shares: sparse.csr_array) -> np.ndarray:
    """The entropy of each row's categories, as a share of log(the number of categories)."""
    if shares.shape[1] < 2:
        return np.full(shares.shape[0], np.nan)
    terms = Ragged(-shares.data * np.log(shares.data), shares.indptr)
    return _means(terms) * terms.lengths / np.log(shares.shape[1])


def personalisation(shares: sparse.csr_array, history: sparse.csr_array) -> np.ndarray:
    """Σ min / Σ max of the two rows' category shares: their generalised Jaccard index."""
    overlap = shares.minimum(history).sum(axis=1)
    is_defined = (np.diff(shares.indptr) > 0) & (np.diff(history.indptr) > 0)
    return np.where(is_defined, overlap / (2 - overlap), np.nan)


def _distinct(articles: Ragged) -> int:
    return int(np.count_nonzero(np.bincount(articles.values)))


def _means(rows: Ragged) -> np.ndarray:
    totals = np.bincount(rows.owners(), rows.values, minlength=len(rows))
    return totals / np.where(rows.lengths > 0, rows.lengths, np.nan)
