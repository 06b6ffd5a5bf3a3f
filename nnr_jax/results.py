"""A run's metrics, seed by seed."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nnr_jax.data.tables import Impressions
from nnr_jax.metrics import METRICS

Metrics = dict[str, float]


@dataclasses.dataclass(frozen=True)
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

    def frame(self, split: str) -> pd.DataFrame:
        return pd.DataFrame(self.splits[split], pd.Index(self.seeds, name="seed"), dtype=float)

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        splits = fields.pop("splits")
        return {"seeds": self.seeds, **splits, **fields}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Results":
        splits: dict = {name: stored[name] for name in ("valid", "test") if name in stored}
        names = [field.name for field in dataclasses.fields(cls) if field.name != "splits"]
        return cls(splits=splits, **{name: stored[name] for name in names})


def by_metric(per_seed: Sequence[Metrics]) -> dict[str, list[float | None]]:
    """JSON has no NaN, so a missing or undefined value is None."""
    values = {name: [seed.get(name, math.nan) for seed in per_seed] for name in METRICS}
    return {name: [None if math.isnan(v) else v for v in row] for name, row in values.items()}


def count_scored(impressions: Impressions) -> dict[str, int]:
    scored = int(impressions.has_both_classes().sum())
    return {"scored": scored, "one_class": len(impressions) - scored}
