"""One slicing of the test impressions as a plot."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nnr_jax.figures import Figure, styled
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.reporting.panels import LETTER_WIDTH, NARROW, Layout, Style

# Intervals run past the edge if they reach more than this many points beyond all estimates.
MOST_REACH = 10
LONGEST_TICK = 24


@styled
def by_slice(
    layout: Layout, rows: pd.DataFrame, columns: tuple[str, ...], x: str, y: str
) -> Figure | None:
    """Each cell's figure on each slice. `columns` hold the estimate and its interval's ends."""
    estimate, low, high = columns
    # One user gives no interval, and beside others a bare point would look exact.
    rows = rows[rows[estimate].notna() & (rows["users"] > 1)]
    slices = list(dict.fromkeys(rows["slice"]))
    is_difference = estimate == "difference"

    def draw(axes: Axes, cell: Cell, style: Style) -> None:
        own = rows[rows["cell"] == cell]
        places = own["slice"].map(slices.index) + 0.6 * layout.place(cell)
        ends = [100 * own[end].clip(-10, 10) for end in (low, high)]
        bounded = np.isfinite(own[low])
        axes.vlines(places[bounded], ends[0][bounded], ends[1][bounded], color=style["color"], lw=1)
        style.update(ls="none")
        axes.plot(places, 100 * own[estimate], **style)

    width = max(NARROW, 0.6 * len(slices))
    if not (figure := layout.figure(list(rows["cell"]), draw, x, y, width)):
        return None
    counts = rows.groupby("slice")["impressions"].agg(["min", "max"]).loc[slices]
    sizes = [f"{most:,}" if least == most else f"≥{least:,}" for least, most in counts.to_numpy()]
    names = [
        name if len(name) <= LONGEST_TICK else f"{name[: LONGEST_TICK - 1]}…" for name in slices
    ]
    room = (figure.get_figwidth() / figure.axes[0].get_gridspec().ncols - 0.7) / len(slices)  # type: ignore[union-attr]
    longest = max(map(len, [*names, *(f"n={size}" for size in sizes)]))
    is_slanted = LETTER_WIDTH * longest > room
    form = "{} (n={})" if is_slanted else "{}\nn={}"
    slant: dict = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    for axes in figure.axes:
        axes.set_xticks(range(len(slices)), list(map(form.format, names, sizes)), **slant)
        if is_difference:
            axes.axhline(0, color="black", lw=0.6, zorder=0)
    if is_slanted:
        panel_rows = figure.axes[0].get_gridspec().nrows  # type: ignore[union-attr]
        figure.set_figheight(figure.get_figheight() + 0.05 * (longest + 8) * panel_rows)
    bottom, top = figure.axes[0].get_ylim()
    lowest, highest = 100 * rows[estimate].agg(["min", "max"])
    figure.axes[0].set_ylim(max(bottom, lowest - MOST_REACH), min(top, highest + MOST_REACH))
    figure.axes[0].set_xlim(-0.5, len(slices) - 0.5)
    return figure
