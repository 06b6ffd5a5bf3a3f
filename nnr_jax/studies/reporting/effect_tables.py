"""The comparisons as tables."""

import math
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from nnr_jax.studies.cells import Cell
from nnr_jax.studies.questions import OVERALL, Effect
from nnr_jax.studies.reporting.published import MEASURES, SIGMOID, published
from nnr_jax.studies.reporting.table import TITLES, Column, Table
from nnr_jax.studies.statistics import Difference

VERDICT_MARKS = {"better": "↑", "worse": "↓", "equivalent": "≈", "undecided": "?"}
MARKS_EXPLAINED = ", ".join(f"{mark} {verdict}" for verdict, mark in VERDICT_MARKS.items())
SEEDS_EXPLAINED = (
    "The seeds that would decide a comparison are a forecast, which supposes that its difference "
    "and spreads stay as they are."
)


def marked_estimate(found: Difference) -> str:
    return f"{100 * found.estimate:+z.2f} {VERDICT_MARKS[found.verdict]}"


def interval_text(found: Difference) -> str:
    if found.low < -1 and found.high > 1:
        return "beyond ±100" if math.isfinite(found.low) else "needs two seeds"
    return f"{100 * found.low:+z.2f} to {100 * found.high:+z.2f}"


def effects_table(effects: Sequence[Effect], caption: str) -> Table:
    found = [effect.difference for effect in effects]
    decided = [row for row, difference in enumerate(found) if difference.verdict != "undecided"]
    questions, subjects = [e.question for e in effects], [e.subject for e in effects]
    columns = [Column("Question", questions, is_label=True), Column("For", subjects, is_label=True)]
    if len(set(questions)) == 1:
        columns = [Column(questions[0], subjects, is_label=True)]
    columns += [
        Column("Difference", [f"{100 * difference.estimate:+z.2f}" for difference in found]),
        Column("Interval", list(map(interval_text, found))),
        Column("Verdict", [difference.verdict for difference in found], bold=decided),
    ]
    if not any(advice := [difference.advice for difference in found]):
        return Table(caption, columns)
    return Table(f"{caption} {SEEDS_EXPLAINED}", [*columns, Column("To decide it", advice)])


def published_effects_table(effects: Sequence[Effect]) -> Iterator[Table]:
    """The overall effects beside the same weighted differences of Table 2's cells."""
    totals: dict[str, dict[str, pd.Series]] = {}
    for effect in [effect for effect in effects if effect.is_overall]:
        theirs = {cell: published(cell) for cell in effect.weights}
        if all(row is not None for row in theirs.values()):
            ours = {cell: 100 * cell.metrics("test").mean() for cell in effect.weights}
            question = f"{effect.question}{effect.subject.removeprefix(OVERALL)}"
            totals[question] = {
                "ours": _weighted(effect, ours),
                "published": _weighted(effect, theirs),
            }
    if totals:
        caption = (
            "Mean differences in the paper's measures, in points. The published ones are "
            f"recomputed from Table 2's cells, and differ from those in the paper's text. {SIGMOID}"
        )
        columns = [
            Column(
                whose,
                [f"{total[whose][measure]:+z.2f}" for total in totals.values()],
                group=TITLES[measure.removeprefix("paper_")],
            )
            for measure in MEASURES
            for whose in ("ours", "published")
        ]
        yield Table(caption, [Column("Question", list(totals), is_label=True), *columns])


def _weighted(effect: Effect, values: Mapping[Cell, pd.Series]) -> pd.Series:
    return sum(weight * values[cell] for cell, weight in effect.weights.items())
