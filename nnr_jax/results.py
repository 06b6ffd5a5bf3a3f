"""A run's metrics, seed by seed."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nnr_jax.metrics import METRICS

Metrics = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Results:
    """`splits[split][metric]` has a value per seed: None for a seed that diverged."""

    seeds: list[int]
    best_epochs: list[int | None]
    splits: dict[str, dict[str, list[float | None]]]
    impressions: dict[str, dict[str, int]]
    synthetic: bool

    @property
    def diverged(self) -> list[int]:
        return [
            seed for seed, best in zip(self.seeds, self.best_epochs, strict=True) if best is None
        ]

    def frame(self, split: str) -> pd.DataFrame:
        return pd.DataFrame(self.splits[split], pd.Index(self.seeds, name="seed"), dtype=float)

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        splits = fields.pop("splits")
        return {"seeds": self.seeds, **splits, **fields, "diverged": self.diverged}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Results":
        splits: dict = {name: stored[name] for name in ("valid", "test") if name in stored}
        names = [field.name for field in dataclasses.fields(cls) if field.name != "splits"]
        return cls(splits=splits, **{name: stored[name] for name in names})


def by_metric(per_seed: Sequence[Metrics]) -> dict[str, list[float | None]]:
    """JSON has no NaN, so a missing or undefined value is None."""
    values = {name: [seed.get(name, math.nan) for seed in per_seed] for name in METRICS}
    return {name: [None if math.isnan(v) else v for v in row] for name, row in values.items()}
