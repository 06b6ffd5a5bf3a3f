"""Confidence intervals for differences between runs, over both seeds and users."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from nnr_jax.evaluation.results import by_impression

# A forecast of the seeds that a comparison needs looks no further.
MOST_SEEDS = 1000


@dataclasses.dataclass(frozen=True)
class Sample:
    """One configuration's mean metric, and each seed's and each user's influence on it.

    The squares of either kind of influence sum to the variance that the mean has from that source.
    Part of the users' is the seeds' own noise, which more seeds would average away. The squares of
    `noise`, with a row for each user and a column for each seed, sum to that part.
    """

    mean: float
    seed_influence: pd.Series
    user_influence: pd.Series
    noise: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)

    @classmethod
    def of(cls, impressions: pd.DataFrame, metric: str) -> "Sample":
        """The sample of a row per seed and impression. Each user counts as one cluster."""
        values = by_impression(impressions, metric).dropna()
        deviations = (values - values.mean()) / len(values)

        sums = deviations.groupby([impressions["user"], impressions["seed"]]).sum()
        sums = sums.unstack(fill_value=0)
        per_user, per_seed = (math.sqrt(count / max(count - 1, 1)) for count in sums.shape)
        noise = per_seed * sums.sub(sums.mean(axis=1), axis=0).astype(np.float32)
        return cls(float(values.mean()), per_seed * sums.sum(), per_user * sums.sum(axis=1), noise)


@dataclasses.dataclass(frozen=True, repr=False)
class Difference:
    """A difference between runs in a metric, with its confidence interval.

    Attributes:
        estimate: The difference of the means.
        low: The interval's lower end. With a single seed the interval is unbounded.
        high: Its upper end.
        margin: The largest difference that is too small to matter.
        overlap: Whether the evaluated data overlaps what a run had seen.
        seeds_needed: If it is undecided, how many seeds in all would decide it, were the estimate
            and the spreads to stay. None if no number would, or if a single seed gives no spread.
        protocols: The signals of the two runs, if they differ.
    """

    estimate: float
    low: float
    high: float
    margin: float
    overlap: bool = False
    seeds_needed: int | None = None
    protocols: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        """One of "equivalent" (within the margin), "better", "worse" and "undecided"."""
        if -self.margin < self.low and self.high < self.margin:
            return "equivalent"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "undecided"

    @property
    def advice(self) -> str:
        """What it would take to decide an undecided comparison."""
        if self.verdict != "undecided" or math.isinf(self.high):
            return ""
        return f"about {self.seeds_needed} seeds" if self.seeds_needed else "more test users"

    def __repr__(self) -> str:
        mark = f", needs {self.advice}" if self.advice else ""
        mark += " (overlap)" if self.overlap else ""
        mark += f" (signals: {' against '.join(self.protocols)})" if self.protocols else ""
        return f"{self.estimate:+.4f} [{self.low:+.4f}, {self.high:+.4f}]: {self.verdict}{mark}"


def difference(
    terms: Sequence[tuple[float, Sample]],
    error_rate: float,
    margin: float,
    *,
    forecast: bool = True,
) -> Difference:
    """A weighted sum of means. A seed's or a user's influences add up first, which pairs them.

    Each source has its own t quantile. Satterthwaite's pooled degrees of freedom
    would miss too often with few seeds.
    """
    estimate = sum(weight * sample.mean for weight, sample in terms)

    def error_and_count(source: str) -> tuple[float, int]:
        influences = [weight * getattr(sample, source) for weight, sample in terms]
        error = np.linalg.norm(pd.concat(influences, axis=1).sum(axis=1))
        return float(error), min(map(len, influences))

    def reach(error: ArrayLike, count: Any) -> Any:
        return stats.t.isf(error_rate / 2, count - 1) * error if np.min(count) > 1 else math.inf

    seed_error, seeds = error_and_count("seed_influence")
    user_error, users = error_and_count("user_influence")
    half_width = math.hypot(reach(seed_error, seeds), reach(user_error, users))
    found = Difference(estimate, estimate - half_width, estimate + half_width, margin)
    if found.verdict != "undecided" or math.isinf(half_width) or not forecast:
        return found
    more = np.arange(seeds + 1, seeds + MOST_SEEDS)
    noise = functools.reduce(
        functools.partial(pd.DataFrame.add, fill_value=0),
        (weight * sample.noise for weight, sample in terms),
    )
    averaged_away = min(np.nansum(noise.to_numpy() ** 2), user_error**2) * (1 - seeds / more)
    half_widths = np.hypot(
        reach(seed_error * np.sqrt(seeds / more), more),
        reach(np.sqrt(user_error**2 - averaged_away), users),
    )
    enough = more[half_widths < max(abs(estimate), margin - abs(estimate))]
    return dataclasses.replace(found, seeds_needed=int(enough[0]) if len(enough) else None)
