"""The comparisons as tables."""

import math
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from nnr_jax.studies.cells import Cell
from nnr_jax.studies.questions import OVERALL, Effect
from nnr_jax.studies.reporting.published import MEASURES, published
from nnr_jax.studies.reporting.tables import SIGMOID, TITLES, Table


def effects_table(effects: Sequence[Effect], caption: str) -> Table:
    def row(effect: Effect) -> list[str]:
        found = effect.difference
        interval = f"{100 * found.low:+.2f} to {100 * found.high:+.2f}"
        if found.low < -1 and found.high > 1:
            interval = "beyond ±100" if math.isfinite(found.low) else "needs two seeds"
        return [
            effect.question,
            effect.subject,
            f"{100 * found.estimate:+.2f}",
            interval,
            found.verdict,
        ]

    bold = {
        (row, 4) for row, effect in enumerate(effects) if effect.difference.verdict != "undecided"
    }
    columns = ["Difference", "Interval", "Verdict"]
    return Table(caption, ["Question", "For"], [], columns, list(map(row, effects)), bold)


def published_effects_table(effects: Sequence[Effect]) -> Iterator[Table]:
    """The overall effects beside the same weighted differences of Table 2's cells."""
    rows = []
    for effect in [effect for effect in effects if effect.subject.startswith(OVERALL)]:
        theirs = {cell: published(cell) for cell in effect.weights}
        if all(row is not None for row in theirs.values()):
            ours = {cell: 100 * cell.metrics("test").mean() for cell in effect.weights}
            totals = [_weighted(effect, values) for values in (ours, theirs)]
            rows.append(
                [effect.question, *(f"{total[name]:+.2f}" for name in MEASURES for total in totals)]
            )
    if rows:
        caption = (
            "Mean differences in the paper's measures, in points. The published ones are "
            f"recomputed from Table 2's cells, and differ from those in the paper's text. {SIGMOID}"
        )
        groups = [TITLES[measure.removeprefix("paper_")] for measure in MEASURES]
        yield Table(caption, ["Question"], groups, ["ours", "published"], rows)


def _weighted(effect: Effect, values: Mapping[Cell, pd.Series]) -> pd.Series:
    return sum(weight * values[cell] for cell, weight in effect.weights.items())
