"""A run's metrics, seed by seed."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nnr_jax.data.tables import Impressions
from nnr_jax.errors import require_choice
from nnr_jax.metrics import METRICS, PAPER_MEANS

Metrics = dict[str, float]


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """`splits[split][metric]` has a value per seed: None for a seed that diverged."""

    seeds: list[int]
    best_epochs: list[int | None]
    diverged: list[int]
    splits: dict[str, dict[str, list[float | None]]]
    impressions: dict[str, dict[str, int]]
    synthetic: bool

    @property
    def survivors(self) -> list[int]:
        return [seed for seed in self.seeds if seed not in self.diverged]

    def without(self, seeds: Sequence[int]) -> "Results":
        """With these seeds counted as diverged too."""
        diverged = [seed for seed in self.seeds if seed in (*self.diverged, *seeds)]

        def blank(values: list[float | None]) -> list[float | None]:
            return [None if s in diverged else v for s, v in zip(self.seeds, values, strict=True)]

        splits = {
            n: {metric: blank(v) for metric, v in it.items()} for n, it in self.splits.items()
        }
        return dataclasses.replace(self, diverged=diverged, splits=splits)

    def tested(self, metrics: Mapping[int, Metrics], impressions: Impressions) -> "Results":
        """With these seeds' metrics as the test split's."""
        test = by_metric([metrics.get(seed, {}) for seed in self.seeds])
        counts = {**self.impressions, "test": count_scored(impressions)}
        tested = dataclasses.replace(self, splits={**self.splits, "test": test}, impressions=counts)
        return tested.without([seed for seed, it in metrics.items() if math.isnan(it["auc"])])

    def frame(self, split: str | None = None) -> pd.DataFrame:
        """A row per seed and a column per metric: of the test split if there is one, by default."""
        split = split or list(self.splits)[-1]
        require_choice("the split", split, self.splits)
        return pd.DataFrame(self.splits[split], pd.Index(self.seeds, name="seed"), dtype=float)

    def summary(self) -> pd.DataFrame:
        """Each metric's mean ± standard deviation over the seeds, for each split."""
        return pd.DataFrame({it: self.frame(it).apply(mean_and_spread) for it in self.splits})

    def __repr__(self) -> str:
        count, source = len(self.survivors), " on synthetic data" * self.synthetic
        lines = [f"Mean ± standard deviation of {count} seed{'s' * (count != 1)}{source}"]
        lines.append(self.summary().to_string())
        if self.diverged:
            lines.append(f"Diverged and left out: seed {', '.join(map(str, self.diverged))}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Results)}
        splits = fields.pop("splits")
        return {"seeds": self.seeds, **splits, **fields}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Results":
        splits: dict = {name: stored[name] for name in ("valid", "test") if name in stored}
        names = [field.name for field in dataclasses.fields(cls) if field.name != "splits"]
        return cls(splits=splits, **{name: stored[name] for name in names})


def by_metric(per_seed: Sequence[Metrics]) -> dict[str, list[float | None]]:
    """JSON has no NaN, so a missing or undefined value is None."""
    names = dict.fromkeys([*METRICS, *(name for seed in per_seed for name in seed)])
    values = {name: [seed.get(name, math.nan) for seed in per_seed] for name in names}
    return {name: [None if math.isnan(v) else v for v in row] for name, row in values.items()}


def count_scored(impressions: Impressions) -> dict[str, int]:
    scored = int(impressions.has_both_classes().sum())
    return {"scored": scored, "one_class": len(impressions) - scored}


def by_impression(table: pd.DataFrame, metric: str) -> pd.Series:
    """The values that a metric is the mean of, and NaN for the impressions that it leaves out."""
    if metric in PAPER_MEANS:
        return table[PAPER_MEANS[metric]].where(table["history_length"] > 0)
    return table[metric]


def mean_and_spread(values: pd.Series, decimals: int = 4) -> str:
    if not values.count():
        return "n/a"
    spread = f" ± {values.std():.{decimals}f}" if values.count() > 1 else ""
    return f"{values.mean():.{decimals}f}{spread}"
