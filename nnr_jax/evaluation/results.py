"""A run's metrics, seed by seed."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nnr_jax.data.tables import Impressions
from nnr_jax.errors import require_choice
from nnr_jax.evaluation.metrics import METRICS, PAPER_MEANS

Metrics = dict[str, float]
NO_VECTORS = "none (words start at random)"


@dataclasses.dataclass(frozen=True, repr=False)
class Results:
    """The metrics of a run's seeds. `frame` and `summary` show them as tables.

    Attributes:
        seeds: The run's seeds.
        best_epochs: The epoch that validation chose for each seed. Within one, it is a fraction.
        diverged: The seeds whose loss, weights or scores stopped being finite.
        splits: `splits[split][metric]` has a value for each seed, and None if it diverged.
        impressions: For each split, how many impressions were scored and how many left out.
        synthetic: Whether any of the data was generated.
        word_vectors: Which pretrained vectors or language model the text was read with.
        overlaps: In what ways the evaluated data overlaps the data that the run had seen.
        signals: The protocol: "none", "exposure", or "feedback" with its delay.
    """

    seeds: list[int]
    best_epochs: list[float | None]
    diverged: list[int]
    splits: dict[str, dict[str, list[float | None]]]
    impressions: dict[str, dict[str, int]]
    synthetic: bool
    word_vectors: str
    overlaps: list[str]
    signals: str

    @property
    def survivors(self) -> list[int]:
        """The seeds that did not diverge."""
        return [seed for seed in self.seeds if seed not in self.diverged]

    def frame(self, split: str | None = None) -> pd.DataFrame:
        """A row per seed and a column per metric: of the test split if there is one, by default."""
        split = split or list(self.splits)[-1]
        require_choice("the split", split, self.splits)
        return pd.DataFrame(self.splits[split], pd.Index(self.seeds, name="seed"), dtype=float)

    def summary(self) -> pd.DataFrame:
        """Each metric's mean ± standard deviation over the seeds, for each split."""
        columns = {split: self.frame(split).apply(mean_and_spread) for split in self.splits}
        metrics = list(dict.fromkeys(name for split in self.splits.values() for name in split))
        table = pd.DataFrame(columns, metrics).fillna("")
        return table.rename_axis(columns="(overlap)" if self.overlaps else None)

    def __repr__(self) -> str:
        count = len(self.survivors)
        seeds = "1 seed" if count == 1 else f"{count} seeds"
        source = " on synthetic data" if self.synthetic else ""
        lines = [f"Mean ± standard deviation of {seeds}{source}", self.summary().to_string()]
        lines.append(f"Word vectors: {self.word_vectors}")
        lines.append(f"Signals: {self.signals}")
        lines += [f"Overlap: {overlap}" for overlap in self.overlaps]
        if self.diverged:
            lines.append(f"Diverged and left out: seed {', '.join(map(str, self.diverged))}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """The content of `results.json`."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Results)}
        splits = fields.pop("splits")
        return {"seeds": self.seeds, **splits, **fields}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Results":
        """The results that `to_json` gave. Content of another form raises an exception."""
        splits: dict = {name: stored[name] for name in ("valid", "test") if name in stored}
        names = [field.name for field in dataclasses.fields(cls) if field.name != "splits"]
        results = cls(splits=splits, **{name: stored[name] for name in names})
        repr(results)  # This reads every field.
        if not splits or len(results.best_epochs) != len(results.seeds):
            raise ValueError("it lacks some seeds' figures")
        return results


def with_diverged(results: Results, seeds: Sequence[int]) -> Results:
    """The results with these seeds counted as diverged too."""
    diverged = [seed for seed in results.seeds if seed in (*results.diverged, *seeds)]

    def blank(values: list[float | None]) -> list[float | None]:
        pairs = zip(results.seeds, values, strict=True)
        return [None if seed in diverged else value for seed, value in pairs]

    splits = {
        name: {metric: blank(values) for metric, values in split.items()}
        for name, split in results.splits.items()
    }
    return dataclasses.replace(results, diverged=diverged, splits=splits)


def with_test(
    results: Results, metrics: Mapping[int, Metrics], impressions: Impressions
) -> Results:
    """The results with these seeds' metrics as the test split's."""
    test = by_metric([metrics.get(seed, {}) for seed in results.seeds])
    counts = {**results.impressions, "test": count_scored(impressions)}
    tested = dataclasses.replace(
        results, splits={**results.splits, "test": test}, impressions=counts
    )
    return with_diverged(tested, [seed for seed in metrics if math.isnan(metrics[seed]["auc"])])


def by_metric(per_seed: Sequence[Metrics]) -> dict[str, list[float | None]]:
    """Each metric's value for each seed. JSON has no NaN, so an undefined value is None."""
    names = dict.fromkeys([*METRICS, *(name for seed in per_seed for name in seed)])
    values = {name: [seed.get(name, math.nan) for seed in per_seed] for name in names}
    return {name: [None if math.isnan(v) else v for v in row] for name, row in values.items()}


def count_scored(impressions: Impressions) -> dict[str, int]:
    """How many impressions the metrics cover, and how many they leave out."""
    scored = int(impressions.has_both_classes().sum())
    return {"scored": scored, "one_class": len(impressions) - scored}


def by_impression(table: pd.DataFrame, metric: str) -> pd.Series:
    """The values that a metric is the mean of, and NaN for the impressions that it leaves out."""
    if metric in PAPER_MEANS:
        return table[PAPER_MEANS[metric]].where(table["history_length"] > 0)
    return table[metric]


def mean_and_spread(values: pd.Series, decimals: int = 4) -> str:
    """The mean ± the standard deviation, as text."""
    if not values.count():
        return "n/a"
    spread = f" ± {values.std():.{decimals}f}" if values.count() > 1 else ""
    return f"{values.mean():.{decimals}f}{spread}"
