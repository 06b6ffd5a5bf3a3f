"""Confidence intervals for differences between runs, over both seeds and users."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from nnr_jax.results import by_impression


@dataclasses.dataclass(frozen=True)
class Sample:
    """One configuration's mean metric, and how far each seed and each user pulls it.

    The squares of either kind of pull sum to the variance that the mean has from that source.
    """

    mean: float
    seed_pulls: pd.Series
    user_pulls: pd.Series

    @classmethod
    def of(cls, impressions: pd.DataFrame, metric: str) -> "Sample":
        """From a row per seed and impression. A user's impressions count as one cluster."""
        values = by_impression(impressions, metric).dropna()
        deviations = (values - values.mean()) / len(values)

        def pulls(source: str) -> pd.Series:
            sums = deviations.groupby(impressions[source]).sum()
            return sums * math.sqrt(len(sums) / max(len(sums) - 1, 1))

        return cls(float(values.mean()), pulls("seed"), pulls("user"))


@dataclasses.dataclass(frozen=True, repr=False)
class Difference:
    """With a single seed the interval is unbounded."""

    estimate: float
    low: float
    high: float
    margin: float

    @property
    def verdict(self) -> str:
        if -self.margin < self.low and self.high < self.margin:
            return "equivalent"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "undecided"

    def __repr__(self) -> str:
        return f"{self.estimate:+.4f} [{self.low:+.4f}, {self.high:+.4f}]: {self.verdict}"


def difference(
    terms: Sequence[tuple[float, Sample]], error_rate: float, margin: float
) -> Difference:
    """A weighted sum of means. Pulls of the same seed or user add up first, which pairs them.

    Each source has its own t quantile. Satterthwaite's pooled degrees of freedom
    would miss too often with few seeds.
    """
    estimate, half_widths = sum(weight * sample.mean for weight, sample in terms), []
    for source in ("seed_pulls", "user_pulls"):
        pulls = [weight * getattr(sample, source) for weight, sample in terms]
        freedom = min(map(len, pulls)) - 1
        error = np.linalg.norm(pd.concat(pulls, axis=1).sum(axis=1))
        half_widths.append(
            stats.t.isf(error_rate / 2, freedom) * error if freedom > 0 else math.inf
        )
    half_width = math.hypot(*half_widths)
    return Difference(estimate, estimate - half_width, estimate + half_width, margin)
