"""A cell of the table: the runs of one configuration, and their seeds' results."""

import dataclasses
import functools
from typing import Any

import pandas as pd

from nnr_jax.data.signals.definitions import NONE
from nnr_jax.models import RECIPES
from nnr_jax.runs.provenance import describe_signals
from nnr_jax.studies.collect import FoundRun
from nnr_jax.studies.plan import TUNED, news_family

# Settings as text, by dotted key.
Variant = dict[str, str]
OVERLAP_MARK = "[overlap]"


@dataclasses.dataclass(eq=False)
class Cell:
    """The runs of one configuration.

    Attributes:
        runs: They differ in their seeds alone.
        variant: The settings that tell it from other cells of its model, fusion and objective.
        overlaps: In what ways its evaluated data overlaps what its runs had seen.
        readable: The variant, as a reader is to see it. `label_cells` sets this and the rest.
        objective_name: What a reader is to see of its objective.
        axes_shown: Which of model, fusion and objective differ among the cells of its given name.
        keys_shown: The keys of `readable` that its name has.
        protocol_shown: Whether its name states its protocol, since other cells have another.
    """

    runs: list[FoundRun]
    variant: Variant
    overlaps: list[str]
    readable: Variant = dataclasses.field(default_factory=dict)
    objective_name: str = ""
    axes_shown: list[str] = dataclasses.field(default_factory=list)
    keys_shown: list[str] = dataclasses.field(default_factory=list)
    protocol_shown: bool = False

    @property
    def first(self) -> FoundRun:
        return self.runs[0]

    @property
    def model(self) -> str:
        return self.first.settings["model"]

    @property
    def fusion(self) -> str:
        return self.first.settings["fusion"]

    @property
    def objective(self) -> str:
        return self.first.settings["objective"]

    @property
    def protocol(self) -> str:
        return describe_signals(self.first.settings)

    @property
    def family(self) -> str:
        return news_family(self.first.settings)

    @property
    def model_name(self) -> str:
        recipe = RECIPES[self.model]
        return recipe.late_title if recipe.late_title and self.fusion == "late" else recipe.title

    @functools.cached_property
    def point(self) -> Variant:
        """Its model, fusion, objective and variant."""
        return {
            "model": self.model,
            "fusion": self.fusion,
            "objective": self.objective,
        } | self.variant

    @property
    def test_data(self) -> Any:
        return self.first.fingerprints.get("test")

    @property
    def given_name(self) -> str:
        """The name that the user gave it, if any."""
        return self.first.name

    @property
    def variant_name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.readable.items())

    @property
    def name(self) -> str:
        """The name of its row, which it may share with cells of another fusion or objective."""
        return self.label_without("fusion", "objective")

    @property
    def label(self) -> str:
        """Its name, with all else that tells it from the report's other cells."""
        return self.label_without()

    def label_without(self, *hidden: str) -> str:
        """Its label without these axes or settings, for a plot that shows them in another way."""
        axes = [axis for axis in self.axes_shown if axis not in hidden]
        details = [f"{key}={self.readable[key]}" for key in self.keys_shown if key not in hidden]
        head = self.given_name or ("" if "model" in hidden else self.model_name)
        if self.given_name and "model" in axes:
            details.insert(0, self.model_name)
        name = f"{head} ({', '.join(details)})" if head and details else head or ", ".join(details)
        if self.protocol_shown and "signals" not in hidden:
            name = f"{name} [{'no signals' if self.protocol == NONE else self.protocol}]".lstrip()
        name = f"{name} {OVERLAP_MARK}" if self.overlaps else name
        return ", ".join([name, *(self.axis_name(axis) for axis in axes if axis != "model")])

    def axis_name(self, axis: str) -> str:
        """What a reader is to see of its "model", "fusion" or "objective"."""
        names = {"model": self.model_name, "fusion": f"{self.fusion} fusion"}
        return names.get(axis, self.objective_name)

    @property
    def word_vectors(self) -> str | None:
        return next((run.results.word_vectors for run in self.runs if run.results), None)

    @functools.cached_property
    def context(self) -> dict[str, Any]:
        contexts = [run.workdir.context() for run in self.runs if run.workdir]
        return max(contexts, key=len, default={})

    @property
    def candidate_aware(self) -> bool:
        recipe = RECIPES.get(self.first.settings["user.encoder"])
        by_recipe = recipe is not None and recipe.user.needs.candidate
        return self.fusion == "early" and self.context.get("candidate_aware", by_recipe)

    @property
    def temperature(self) -> float | None:
        is_open = self.first.temperature_source == TUNED and not self.first.workdir
        return None if is_open else self.first.settings["temperature"]

    @property
    def at_edge(self) -> bool:
        """Whether the sweep's winner is its lowest or highest temperature."""
        tried = [temperature for temperature, _ in self.first.sweep]
        return bool(tried) and self.temperature in (min(tried), max(tried))

    @functools.cached_property
    def run_of(self) -> dict[int, FoundRun]:
        """Each seed's run. Where two runs have the same seed, a finished one counts."""
        ranked = sorted(self.runs, key=lambda run: run.results is None)[::-1]
        return dict(sorted({seed: run for run in ranked for seed in run.settings["seeds"]}.items()))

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
        rows = {
            seed: own.frame(split).loc[seed]
            for seed, own in results.items()
            if own and split in own.splits
        }
        return pd.DataFrame.from_dict(rows, "index")

    @functools.cached_property
    def history(self) -> pd.DataFrame:
        tables = [self._own(run, run.workdir.history()) for run in self.runs if run.workdir]
        return pd.concat(
            [table for table in tables if len(table)] or [pd.DataFrame(columns=["seed"])]
        )

    def impressions(self) -> pd.DataFrame | None:
        """The survivors' test metrics by impression. Not kept, since it is large."""
        tables = [
            (run, run.workdir.impressions()) for run in self.runs if run.workdir and run.results
        ]
        if not (own := [self._own(run, table) for run, table in tables if table is not None]):
            return None
        table = pd.concat(own, ignore_index=True)
        return table[table["seed"].isin(self.survivors)] if self.survivors else None

    def facts(self) -> pd.DataFrame | None:
        """What its runs recorded about each test impression."""
        recorded = (run.workdir.facts() for run in self.runs if run.workdir)
        return next((facts for facts in recorded if facts is not None), None)

    def train_seconds(self) -> pd.Series:
        """Each seed's share of its group's training time, without compilation."""
        rows = self.history.reindex(
            columns=["seed", "train_seconds", "compile_seconds", "replicas"]
        )
        together = rows["train_seconds"].map(rows["train_seconds"].value_counts())
        seconds = rows["train_seconds"] - rows["compile_seconds"].fillna(0)
        return (seconds / rows["replicas"].fillna(together)).groupby(rows["seed"].to_numpy()).sum()

    def agrees_with(self, other: "Cell", despite: tuple[str, ...] = ()) -> bool:
        """Whether both variants are equal in the keys they share, but for those in `despite`."""
        shared = [
            key for key in self.variant if key in other.variant and not key.startswith(despite)
        ]
        return all(self.variant[key] == other.variant[key] for key in shared)

    def has_late_twin(self, late: "Cell") -> bool:
        """Whether `late` is this cell with its user encoder taken out."""
        if late.variant.get("user.scorer") not in (None, self.variant.get("user.scorer")):
            return False
        same_news = (self.fusion, late.fusion, self.family) == ("early", "late", late.family)
        return same_news and self.objective == late.objective and self.agrees_with(late)

    def _own(self, run: FoundRun, table: pd.DataFrame) -> pd.DataFrame:
        return table[
            table["seed"].isin([seed for seed, owner in self.run_of.items() if owner is run])
        ]
