"""One slicing of the test impressions as a table."""

import math

import pandas as pd

from nnr_jax.studies.reporting.table import Column, Table


def slice_table(rows: pd.DataFrame, caption: str) -> Table:
    """A column for each slice. Each cell has a row, and another for its gain on the baseline."""
    slices, cells = (list(dict.fromkeys(rows[key])) for key in ("slice", "cell"))
    compared = list(dict.fromkeys(rows.dropna(subset="difference")["cell"]))
    names = [*(cell.label for cell in cells), *(f"Δ {cell.label}" for cell in compared)]
    has_one_count = (rows.groupby("slice")["impressions"].nunique() == 1).all()
    columns = [Column("", ["Impressions", *names] if has_one_count else names, is_label=True)]
    for name in slices:
        found = {row.cell: row for row in rows[rows["slice"] == name].itertuples()}
        counts = {cell: f"{row.impressions:,}" for cell, row in found.items()}
        means = {cell: _with_reach(row.mean, row.high, ".1f") for cell, row in found.items()}
        if not has_one_count:
            means = {cell: f"{text} ({counts[cell]})" for cell, text in means.items()}
        gains = {
            c: _with_reach(row.difference, row.difference_high, "+z.1f") for c, row in found.items()
        }
        texts = [*(means.get(cell, "") for cell in cells), *(gains.get(c, "") for c in compared)]
        columns.append(Column(name, [max(counts.values()), *texts] if has_one_count else texts))
    notes = [] if has_one_count else ["The numbers of impressions are in brackets."]
    notes += ["Δ is the difference from the baseline."] if compared else []
    breaks = [1, 1 + len(cells)] if has_one_count else [len(cells)]
    return Table(" ".join([caption, *notes]), columns, breaks)


def _with_reach(value: float, high: float, form: str) -> str:
    if math.isnan(value):
        return ""
    reach = f" ± {100 * (high - value):.1f}" if math.isfinite(high) else ""
    return f"{100 * value:{form}}{reach}"
