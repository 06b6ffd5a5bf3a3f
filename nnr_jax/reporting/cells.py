"""A cell of the table: the runs of one configuration, and their seeds' results."""

import dataclasses
import functools
from typing import Any

import pandas as pd

from nnr_jax.config.resolving import news_family, recipe_is_candidate_aware
from nnr_jax.custom.identity import is_label
from nnr_jax.reporting.finding import Found
from nnr_jax.studies.planning import TUNED

NAMES = {"lstur_ini": "LSTUR-ini", "lstur_con": "LSTUR-con", "cennewsrec": "CenNewsRec"}
NAMES |= {"fastformer": "Fastformer"}
Settings = dict[str, str]


@dataclasses.dataclass(eq=False)
class Cell:
    """`variant` has the settings that tell it from cells of its model, fusion and objective."""

    runs: list[Found]
    variant: Settings
    variant_name: str

    @property
    def first(self) -> Found:
        return self.runs[0]

    @property
    def model(self) -> str:
        return self.first.config.model

    @property
    def fusion(self) -> str:
        return self.first.config.fusion

    @property
    def objective(self) -> str:
        return self.first.config.objective

    @property
    def family(self) -> str:
        return news_family(self.first.config)

    @property
    def model_name(self) -> str:
        """The two LSTURs are one model under late fusion."""
        if self.fusion == "late" and self.model.startswith("lstur"):
            return "LSTUR"
        return NAMES.get(self.model, self.model.upper())

    @property
    def name(self) -> str:
        return f"{self.model_name} ({self.variant_name})" if self.variant_name else self.model_name

    @property
    def objective_name(self) -> str:
        return self.objective if is_label(self.objective) else self.objective.upper()

    @functools.cached_property
    def context(self) -> dict[str, Any]:
        contexts = [run.store.context() for run in self.runs if run.store]
        return max(contexts, key=len, default={})

    @property
    def candidate_aware(self) -> bool:
        return self.context.get("candidate_aware", recipe_is_candidate_aware(self.first.config))

    @property
    def temperature(self) -> float | None:
        is_open = self.first.temperature_source == TUNED and not self.first.store
        return None if is_open else self.first.config.temperature

    @property
    def at_edge(self) -> bool:
        """Whether the sweep's winner is its lowest or highest temperature."""
        tried = [temperature for temperature, _ in self.first.sweep]
        return bool(tried) and self.temperature in (min(tried), max(tried))

    @functools.cached_property
    def run_of(self) -> dict[int, Found]:
        """Where two runs have the same seed, a finished one counts."""
        ranked = sorted(self.runs, key=lambda run: run.results is None)[::-1]
        return dict(sorted({seed: run for run in ranked for seed in run.config.seeds}.items()))

    def status(self, seed: int) -> str:
        run = self.run_of[seed]
        if run.results:
            return "diverged" if seed in run.results.diverged else "finished"
        return "failed" if run.error else "unfinished"

    @property
    def survivors(self) -> list[int]:
        return [seed for seed in self.run_of if self.status(seed) == "finished"]

    def metrics(self, split: str) -> pd.DataFrame:
        """A row for each seed that survived."""
        results = {seed: self.run_of[seed].results for seed in self.survivors}
        rows = {s: it.frame(split).loc[s] for s, it in results.items() if it and split in it.splits}
        return pd.DataFrame.from_dict(rows, "index")

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        tables = [self._own(run, run.store.history()) for run in self.runs if run.store]
        return pd.concat([it for it in tables if len(it)] or [pd.DataFrame(columns=["seed"])])

    def impressions(self) -> pd.DataFrame | None:
        """The survivors' test metrics by impression. Not kept, since it is large."""
        tables = [(run, run.store.impressions()) for run in self.runs if run.store and run.results]
        if not (own := [self._own(run, it) for run, it in tables if it is not None]):
            return None
        table = pd.concat(own, ignore_index=True)
        return table[table["seed"].isin(self.survivors)] if self.survivors else None

    def train_seconds(self) -> pd.Series:
        """Each seed's share of its group's training time, without compilation."""
        rows = self.history.reindex(
            columns=["seed", "train_seconds", "compile_seconds", "replicas"]
        )
        together = rows["train_seconds"].map(rows["train_seconds"].value_counts())
        seconds = rows["train_seconds"] - rows["compile_seconds"].fillna(0)
        return (seconds / rows["replicas"].fillna(together)).groupby(rows["seed"].to_numpy()).sum()

    def agrees_with(self, other: "Cell", despite: tuple[str, ...] = ()) -> bool:
        """In every setting that both variants have, but for keys that start with `despite`."""
        shared = [
            key for key in self.variant if key in other.variant and not key.startswith(despite)
        ]
        return all(self.variant[key] == other.variant[key] for key in shared)

    def has_late_twin(self, late: "Cell") -> bool:
        same_news = (self.fusion, late.fusion, self.family) == ("early", "late", late.family)
        return same_news and self.objective == late.objective and self.agrees_with(late)

    def _own(self, run: Found, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["seed"].isin([seed for seed, it in self.run_of.items() if it is run])]
