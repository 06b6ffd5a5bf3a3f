"""The report's plots. Each gives None if there is nothing to draw."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nnr_jax.figures import BLUE, GREEN, GREY, ORANGE, Figure, styled
from nnr_jax.objectives import LOSS, merit
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.questions import Effect
from nnr_jax.studies.reporting.panels import NARROW, Layout, Style, finish, numbered_style, wrapped
from nnr_jax.studies.reporting.table import title_of

VERDICT_COLOURS = {"better": BLUE, "worse": ORANGE, "equivalent": GREEN, "undecided": GREY}
PARTS = {"embeddings": GREY, "news": BLUE, "user": ORANGE}
FRACTION = "data.fraction"
# In inches: the width of a plot with a name on each row, and the most that the names may take.
WIDE, NAMES = 6.5, 3.0


@styled
def learning_curves(layout: Layout, metric: str) -> Figure | None:
    def draw(axes: Axes, cell: Cell, style: Style) -> None:
        values = _shown(metric, cell.history.set_index("epoch")[f"valid_{metric}"])
        _line_and_band(axes, values, style)
        is_whole = not (values.index % 1).any()
        axes.xaxis.set_major_locator(
            MaxNLocator(6, integer=is_whole, min_n_ticks=1, steps=[1, 2, 5])
        )

    drawn = [cell for cell in layout.styles if f"valid_{metric}" in cell.history]
    return layout.figure(drawn, draw, "epoch", f"validation {title_of(metric)}")


@styled
def by_fraction(cells: Sequence[Cell], split: str, metric: str) -> Figure | None:
    """Quality against the share of the training data, if that varies."""
    curves: dict[str, dict[float, pd.Series]] = {}
    for cell in [cell for cell in cells if metric in cell.metrics(split)]:
        curve = curves.setdefault(cell.label_without(FRACTION), {})
        curve[100 * cell.first.settings[FRACTION]] = 100 * cell.metrics(split)[metric]
    if max(map(len, curves.values()), default=0) < 2:
        return None
    figure = Figure(figsize=(NARROW, 2.8))
    axes = figure.subplots()
    styles = [numbered_style(label, number) for number, label in enumerate(curves)]
    for curve, style in zip(curves.values(), styles, strict=True):
        _line_and_band(axes, pd.concat(curve).droplevel(1), style)
    shares = sorted({share for curve in curves.values() for share in curve})
    axes.set_xscale("log")
    axes.set_xticks(shares, [f"{share:g}" for share in shares])
    axes.minorticks_off()
    finish(figure, styles, "training impressions, in percent", f"{split} {title_of(metric)}")
    return figure


@styled
def sweeps(layout: Layout) -> Figure | None:
    drawn = [c for c in layout.styles if any(score is not None for _, score in c.first.sweep)]
    metric = drawn[0].first.settings["train.select_by"] if drawn else ""

    def draw(axes: Axes, cell: Cell, style: Style) -> None:
        scores = _shown(metric, pd.Series(dict(cell.first.sweep), dtype=float))
        axes.plot(scores, **style)
        winner = merit(metric, scores).idxmax()
        axes.plot(winner, scores[winner], "o", ms=9, mfc="none", color=style["color"])

    return layout.figure(drawn, draw, "temperature", f"validation {title_of(metric)}")


@styled
def effects(found: Sequence[Effect], metric: str) -> Figure | None:
    if not found:
        return None
    questions = list(dict.fromkeys(effect.question for effect in found))
    groups = [[effect for effect in found if effect.question == name] for name in questions]
    names = {effect.subject: wrapped(effect.subject, NAMES) for effect in found}
    height = 0.6 + 0.6 * len(groups) + _row_height(names.values()) * len(found)
    figure = Figure(figsize=(WIDE, height))
    panels = figure.subplots(
        len(groups), squeeze=False, height_ratios=[len(group) + 1 for group in groups]
    )
    # Few seeds give intervals so wide that they would hide the estimates.
    intervals = [effect.difference for effect in found]
    largest = max(max(abs(d.estimate), d.margin, 1e-3) for d in intervals)
    reach = 110 * min(6 * largest, max(largest, *(max(-d.low, d.high) for d in intervals)))
    for axes, group in zip(panels.flat, groups, strict=True):
        margin = 100 * group[0].difference.margin
        axes.axvspan(-margin, margin, color=GREEN, alpha=0.15, lw=0)
        axes.axvline(0, color="black", lw=0.6)
        for row, effect in enumerate(group):
            interval, colour = effect.difference, VERDICT_COLOURS[effect.difference.verdict]
            axes.plot(
                100 * interval.estimate,
                row,
                "D" if effect.is_overall else "o",
                color=colour,
                ms=4,
            )
            axes.plot([100 * interval.low, 100 * interval.high], [row, row], color=colour)
        axes.set_yticks(range(len(group)), [names[effect.subject] for effect in group])
        axes.set(
            title=wrapped(group[0].question, WIDE - NAMES - 0.3),
            xlim=(-reach, reach),
            ylim=(len(group) - 0.3, -0.7),
        )
    figure.axes[-1].set_xlabel(f"difference in test {title_of(metric)}, in points")
    return figure


@styled
def parameters(counts: Mapping[str, Mapping[str, int]]) -> Figure | None:
    if not counts:
        return None
    table = pd.DataFrame(counts).T.rename(lambda name: wrapped(name, NAMES))
    unit, scale = ("millions", 1e6) if table.sum(axis=1).max() >= 1e6 else ("thousands", 1e3)
    figure = Figure(figsize=(WIDE, 1.2 + _row_height(table.index) * len(table)))
    axes, left = figure.subplots(), 0
    for part, colour in PARTS.items():
        label = part if part == "embeddings" else f"{part} encoder"
        axes.barh(table.index, table[part] / scale, left=left, color=colour, label=label)
        left += table[part] / scale
    axes.set(xlabel=f"parameters, in {unit}", ylim=(len(table) - 0.4, -0.6))
    figure.legend(loc="outside upper center", ncols=len(PARTS))
    return figure


@styled
def cost(layout: Layout, split: str, metric: str) -> Figure | None:
    def draw(axes: Axes, cell: Cell, style: Style) -> None:
        values = 100 * cell.metrics(split)[metric]
        seconds = cell.train_seconds().reindex(values.index).mean()
        axes.plot([seconds] * 2, [values.min(), values.max()], color=style["color"], lw=0.8)
        style.update(ls="none", ms=6)
        axes.plot(seconds, values.mean(), **style)

    drawn = [cell for cell in layout.styles if metric in cell.metrics(split)]
    names = ("seconds of training for a seed", f"{split} {title_of(metric)}")
    if figure := layout.figure(drawn, draw, *names):
        figure.axes[0].set_xlim(0, 1.05 * figure.axes[0].get_xlim()[1])
    return figure


def _line_and_band(axes: Axes, values: pd.Series, style: Style) -> None:
    """The mean of the values at each place in their index, and a band over their range."""
    each = values.groupby(level=0).agg(["mean", "min", "max"])
    axes.plot(each["mean"], **style, markevery=max(1, len(each) // 25))
    axes.fill_between(each.index, each["min"], each["max"], color=style["color"], alpha=0.12, lw=0)


def _shown(metric: str, values: pd.Series) -> pd.Series:
    """Metrics are shown in percent, and a loss as it is."""
    return values if metric == LOSS else 100 * values


def _row_height(names: Iterable[str]) -> float:
    return 0.06 + 0.15 * max(name.count("\n") + 1 for name in names)
