"""Confidence intervals for differences between runs, over both seeds and users."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from nnr_jax.evaluation.results import by_impression


@dataclasses.dataclass(frozen=True)
class Sample:
    """One configuration's mean metric, and each seed's and each user's influence on it.

    The squares of either kind of influence sum to the variance that the mean has from that source.
    """

    mean: float
    seed_influence: pd.Series
    user_influence: pd.Series

    @classmethod
    def of(cls, impressions: pd.DataFrame, metric: str) -> "Sample":
        """The sample of a row per seed and impression. Each user counts as one cluster."""
        values = by_impression(impressions, metric).dropna()
        deviations = (values - values.mean()) / len(values)

        def influence(source: str) -> pd.Series:
            sums = deviations.groupby(impressions[source]).sum()
            return sums * math.sqrt(len(sums) / max(len(sums) - 1, 1))

        return cls(float(values.mean()), influence("seed"), influence("user"))


@dataclasses.dataclass(frozen=True, repr=False)
class Difference:
    """A difference between runs in a metric, with its confidence interval.

    Attributes:
        estimate: The difference of the means.
        low: The interval's lower end. With a single seed the interval is unbounded.
        high: Its upper end.
        margin: The largest difference that is too small to matter.
        overlap: Whether the evaluated data overlaps what a run had seen.
    """

    estimate: float
    low: float
    high: float
    margin: float
    overlap: bool = False

    @property
    def verdict(self) -> str:
        """One of "equivalent" (within the margin), "better", "worse" and "undecided"."""
        if -self.margin < self.low and self.high < self.margin:
            return "equivalent"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "undecided"

    def __repr__(self) -> str:
        mark = " (overlap)" if self.overlap else ""
        return f"{self.estimate:+.4f} [{self.low:+.4f}, {self.high:+.4f}]: {self.verdict}{mark}"


def difference(
    terms: Sequence[tuple[float, Sample]], error_rate: float, margin: float
) -> Difference:
    """A weighted sum of means. A seed's or a user's influences add up first, which pairs them.

    Each source has its own t quantile. Satterthwaite's pooled degrees of freedom
    would miss too often with few seeds.
    """
    estimate, half_widths = sum(weight * sample.mean for weight, sample in terms), []
    for source in ("seed_influence", "user_influence"):
        influences = [weight * getattr(sample, source) for weight, sample in terms]
        freedom = min(map(len, influences)) - 1
        error = np.linalg.norm(pd.concat(influences, axis=1).sum(axis=1))
        half_widths.append(
            stats.t.isf(error_rate / 2, freedom) * error if freedom > 0 else math.inf
        )
    half_width = math.hypot(*half_widths)
    return Difference(estimate, estimate - half_width, estimate + half_width, margin)
