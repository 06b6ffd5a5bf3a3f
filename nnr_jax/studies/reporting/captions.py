"""What a report says in words: its tables' captions, and its notes on problems."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnr_jax.studies.cells import Cell
from nnr_jax.studies.questions import AWARE_AGAINST_AGNOSTIC, Effect
from nnr_jax.studies.reporting.effect_tables import MARKS_EXPLAINED
from nnr_jax.studies.reporting.table import title_of

OTHER_PROTOCOLS = (
    "The rows differ in their signals (in brackets), so some know more of the log than others."
)


@dataclasses.dataclass(frozen=True)
class Captions:
    """The captions for these cells, on this split, with these `compare` settings."""

    cells: Sequence[Cell]
    split: str
    compare: Mapping[str, Any]

    def of_results(self, measures: str, baseline: str | None = None) -> str:
        split = {"test": "Test", "valid": "Validation"}[self.split]
        sentences = [
            f"{split} results{self._source} in {measures}, in percent: mean ± standard deviation "
            "over seeds."
        ]
        if baseline:
            sentences.append(
                f"Δ is the difference from {baseline} in points, with intervals over seeds and "
                f"users that hold together with {self._confidence} confidence ({MARKS_EXPLAINED}). "
                f"{self._margin}"
            )
        return " ".join([*sentences, *self._word_vectors(), self._signals(), *self._overlaps()])

    def of_effects(self, effects: Sequence[Effect]) -> str:
        sentences = [
            f"Differences in test {title_of(self.compare['metric'])}{self._source}, in points, "
            "paired by seed and by user. The intervals reflect both, and are corrected so that all "
            f"hold together with {self._confidence} confidence. {self._margin}"
        ]
        if any(effect.question == AWARE_AGAINST_AGNOSTIC for effect in effects):
            sentences.append(
                "A candidate-aware model is set against the mean of the agnostic ones, whose news "
                "encoders may differ too."
            )
        return " ".join([*sentences, self._signals(), *self._overlaps()])

    def of_slices(self, meaning: str) -> str:
        sentence = (
            f"Test {title_of(self.compare['metric'])}{self._source} by {meaning}, in percent, "
            f"± half of its {self._confidence} interval over seeds and users. The intervals are "
            "not corrected for their number."
        )
        return " ".join([sentence, self._signals(), *self._overlaps()])

    @property
    def _source(self) -> str:
        return " on synthetic data" if _is_synthetic(self.cells) else ""

    @property
    def _confidence(self) -> str:
        return f"{100 * (1 - self.compare['error_rate']):g}%"

    @property
    def _margin(self) -> str:
        return f"Equivalent means within ±{100 * self.compare['margin']:g} points."

    def _word_vectors(self) -> Iterator[str]:
        names: dict[str, dict[str, None]] = collections.defaultdict(dict)
        for cell in self.cells:
            if cell.word_vectors:
                names[cell.word_vectors][cell.name] = None
        for vectors, cells in names.items():
            whose = f" of {', '.join(cells)}" if len(names) > 1 else ""
            yield f"Word vectors{whose}: {vectors}."

    def _signals(self) -> str:
        if len(protocols := {cell.protocol for cell in self.cells}) > 1:
            return OTHER_PROTOCOLS
        return f"Signals: {min(protocols)}, unless a row has others in brackets."

    def _overlaps(self) -> Iterator[str]:
        for overlap in dict.fromkeys(overlap for cell in self.cells for overlap in cell.overlaps):
            yield f"Overlap: {overlap}."


def problems(
    cells: Sequence[Cell], confounders: Sequence[str], effects: Sequence[Effect]
) -> Iterator[str]:
    """A sentence on each thing that limits what these results show."""
    if confounders:
        yield f"The runs also differ in {', '.join(confounders)}, which may confound them."
    if len({cell.protocol for cell in cells}) > 1:
        yield OTHER_PROTOCOLS
    if _is_synthetic(cells):
        yield "The data is synthetic, so these results say nothing about MIND."
    if any(len(cell.survivors) < 3 for effect in effects for cell in effect.weights):
        yield "With fewer than three seeds in a cell, an interval can decide next to nothing."
    if len({repr(run.settings.section("compare")) for cell in cells for run in cell.runs}) > 1:
        yield "The runs' `compare` settings differ; those of the first row are used."
    for cell in cells:
        if cell.first.error:
            yield f"{cell.label} failed: {cell.first.error}"
        if sum(len(run.settings["seeds"]) for run in cell.runs) > len(cell.run_of):
            yield f"{cell.label}: a seed that several runs have counts once."


def _is_synthetic(cells: Sequence[Cell]) -> bool:
    return any(run.results.synthetic for cell in cells for run in cell.runs if run.results)
