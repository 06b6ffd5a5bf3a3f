"""The report's plots. Each gives None if there is nothing to draw."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nnr_jax.figures import BLUE, GREEN, GREY, ORANGE, Figure, styled
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.questions import OVERALL, Effect
from nnr_jax.studies.reporting.tables import title_of

COLUMNS = 4
VERDICT_COLOURS = {"better": BLUE, "worse": ORANGE, "equivalent": GREEN, "undecided": GREY}
PARTS = {"embeddings": GREY, "news": BLUE, "user": ORANGE}


@styled
def learning_curves(cells: Sequence[Cell], metric: str) -> Figure | None:
    def draw(axes: Axes, cell: Cell) -> None:
        by_epoch = (100 * cell.history.set_index("epoch")[f"valid_{metric}"]).groupby("epoch")
        mean, style = by_epoch.mean(), _style(cell)
        axes.plot(mean, **style)
        axes.fill_between(
            mean.index, by_epoch.min(), by_epoch.max(), color=style["color"], alpha=0.15, lw=0
        )
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

    drawn = [cell for cell in cells if f"valid_{metric}" in cell.history]
    return _by_model(drawn, draw, "epoch", f"validation {title_of(metric)}")


@styled
def sweeps(cells: Sequence[Cell]) -> Figure | None:
    def draw(axes: Axes, cell: Cell) -> None:
        scores, style = 100 * pd.Series(dict(cell.first.sweep), dtype=float), _style(cell)
        axes.plot(scores, **style)
        axes.plot(scores.idxmax(), scores.max(), "o", ms=9, mfc="none", color=style["color"])

    drawn = [cell for cell in cells if any(score is not None for _, score in cell.first.sweep)]
    measure = title_of(cells[0].first.settings["train.select_by"])
    return _by_model(drawn, draw, "temperature", f"validation {measure}")


@styled
def by_history(means: Mapping[Cell, pd.Series], metric: str) -> Figure | None:
    def draw(axes: Axes, cell: Cell) -> None:
        axes.plot(list(means[cell].index), 100 * means[cell].to_numpy(), **_style(cell))

    return _by_model(list(means), draw, "clicks in the history", f"test {title_of(metric)}")


@styled
def effects(found: Sequence[Effect], metric: str) -> Figure | None:
    if not found:
        return None
    questions = list(dict.fromkeys(effect.question for effect in found))
    groups = [[effect for effect in found if effect.question == name] for name in questions]
    figure = Figure(figsize=(8, 0.6 + 0.6 * len(groups) + 0.19 * len(found)))
    panels = figure.subplots(
        len(groups), squeeze=False, height_ratios=[len(group) + 1 for group in groups]
    )
    # Few seeds give intervals so wide that they would hide the estimates.
    reach = 300 * max(
        max(abs(effect.difference.estimate), effect.difference.margin, 1e-3) for effect in found
    )
    for axes, group in zip(panels.flat, groups, strict=True):
        margin = 100 * group[0].difference.margin
        axes.axvspan(-margin, margin, color=GREEN, alpha=0.15, lw=0)
        axes.axvline(0, color="black", lw=0.6)
        for row, effect in enumerate(group):
            interval, colour = effect.difference, VERDICT_COLOURS[effect.difference.verdict]
            axes.plot(
                100 * interval.estimate,
                row,
                "D" if effect.subject.startswith(OVERALL) else "o",
                color=colour,
                ms=4,
            )
            axes.plot([100 * interval.low, 100 * interval.high], [row, row], color=colour)
        axes.set_yticks(range(len(group)), [effect.subject for effect in group])
        axes.set(title=group[0].question, xlim=(-reach, reach), ylim=(len(group) - 0.3, -0.7))
    figure.supxlabel(f"difference in {title_of(metric)}, in points", size="medium")
    return figure


@styled
def parameters(counts: Mapping[str, Mapping[str, int]]) -> Figure | None:
    if not counts:
        return None
    table = pd.DataFrame(counts).T
    unit, scale = ("millions", 1e6) if table.sum(axis=1).max() >= 1e6 else ("thousands", 1e3)
    figure = Figure(figsize=(8, 1.2 + 0.22 * len(table)))
    axes, left = figure.subplots(), 0
    for part, colour in PARTS.items():
        label = part if part == "embeddings" else f"{part} encoder"
        axes.barh(table.index, table[part] / scale, left=left, color=colour, label=label)
        left += table[part] / scale
    axes.set(xlabel=f"parameters, in {unit}", ylim=(len(table) - 0.4, -0.6))
    figure.legend(loc="outside upper center", ncols=len(PARTS))
    return figure


@styled
def cost(cells: Sequence[Cell], split: str, metric: str) -> Figure | None:
    def draw(axes: Axes, cell: Cell) -> None:
        values, style = 100 * cell.metrics(split)[metric], _style(cell)
        style.update(ls="none", ms=6)
        seconds = cell.train_seconds().reindex(values.index).mean()
        reach = [values.min(), values.max()]
        axes.plot([seconds] * 2, reach, color=style["color"], lw=0.8)
        axes.plot(seconds, values.mean(), **style)

    drawn = [cell for cell in cells if metric in cell.metrics(split)]
    figure = _by_model(drawn, draw, "seconds of training for a seed", f"{split} {title_of(metric)}")
    if figure:
        figure.axes[0].set_xlim(left=0)
    return figure


def _style(cell: Cell) -> dict[str, Any]:
    """A colour for each fusion and a line for each objective."""
    line, marker = {"ce": ("-", "o"), "scl": ("--", "^")}.get(cell.objective, (":", "s"))
    colour = BLUE if cell.fusion == "early" else ORANGE
    label = f"{cell.fusion} fusion, {cell.objective_name.partition('#')[0]}"
    return {"color": colour, "ls": line, "marker": marker, "ms": 3.5, "label": label}


def _by_model(
    cells: Sequence[Cell], draw: Callable[[Axes, Cell], None], x: str, y: str
) -> Figure | None:
    """A panel for each model and variant, on shared scales."""
    if not cells:
        return None
    panels: dict[str, list[Cell]] = {}
    for cell in cells:
        # A late cell is also drawn beside each early one that it stands in for.
        peers = [early for early in cells if cell.fusion == "late" and early.has_late_twin(cell)]
        for name in dict.fromkeys(peer.name for peer in peers or [cell]):
            panels.setdefault(name, []).append(cell)
    rows = math.ceil(len(panels) / COLUMNS)
    columns = math.ceil(len(panels) / rows)
    figure = Figure(figsize=(max(5, 3 * columns), 1.2 + 2 * rows))
    first = None
    for number, (name, members) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number, sharex=first, sharey=first)
        axes.set_title(textwrap.fill(name, 38))
        first = first or axes
        for cell in members:
            draw(axes, cell)
    lines = {
        line.get_label(): line
        for axes in figure.axes
        for line in axes.get_legend_handles_labels()[0]
    }
    figure.legend(
        handles=list(lines.values()), loc="outside upper center", ncols=2 * min(columns, 2)
    )
    figure.supxlabel(x, size="medium")
    figure.supylabel(y, size="medium")
    return figure
