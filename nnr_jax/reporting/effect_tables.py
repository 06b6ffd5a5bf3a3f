"""The comparisons as tables."""

import math
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from nnr_jax.reporting.cells import Cell
from nnr_jax.reporting.published import MEASURES, published
from nnr_jax.reporting.questions import OVERALL, Effect
from nnr_jax.reporting.tables import SIGMOID, TITLES, Table


def effects_table(effects: Sequence[Effect], caption: str) -> Table:
    def row(effect: Effect) -> list[str]:
        it = effect.difference
        interval = f"{100 * it.low:+.2f} to {100 * it.high:+.2f}"
        if it.low < -1 and it.high > 1:
            interval = "beyond ±100" if math.isfinite(it.low) else "needs two seeds"
        return [effect.question, effect.subject, f"{100 * it.estimate:+.2f}", interval, it.verdict]

    bold = {(n, 4) for n, it in enumerate(effects) if it.difference.verdict != "undecided"}
    columns = ["Difference", "Interval", "Verdict"]
    return Table(caption, ["Question", "For"], [], columns, list(map(row, effects)), bold)


def published_effects_table(effects: Sequence[Effect]) -> Iterator[Table]:
    """The overall effects beside the same weighted differences of Table 2's cells."""
    rows = []
    for effect in [it for it in effects if it.subject.startswith(OVERALL)]:
        theirs = {cell: published(cell) for cell in effect.weights}
        if all(it is not None for it in theirs.values()):
            ours = {cell: 100 * cell.metrics("test").mean() for cell in effect.weights}
            totals = [_weighted(effect, it) for it in (ours, theirs)]
            rows.append([effect.question, *(f"{it[m]:+.2f}" for m in MEASURES for it in totals)])
    if rows:
        caption = (
            "Mean differences in the paper's measures, in points. The published ones are "
            f"recomputed from Table 2's cells, and differ from those in the paper's text. {SIGMOID}"
        )
        groups = [TITLES[measure.removeprefix("paper_")] for measure in MEASURES]
        yield Table(caption, ["Question"], groups, ["ours", "published"], rows)


def _weighted(effect: Effect, values: Mapping[Cell, pd.Series]) -> pd.Series:
    return sum(weight * values[cell] for cell, weight in effect.weights.items())
