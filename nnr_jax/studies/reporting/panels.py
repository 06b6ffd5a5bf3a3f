"""Decides which cells share a panel of a plot, and how each is drawn."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes

from nnr_jax.figures import BLUE, ORANGE, PALETTE, Figure
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.labels import in_column_order

COLUMNS = 4
# More cells than this are spread over several panels.
MOST_IN_A_PANEL = 8
MARKERS, LINES = "o^sDvPX*", ("-", "--", ":", "-.")
# In inches: the width of a paper's column, with a little to spare, and of a letter at most.
NARROW, PANEL_WIDTH, LETTER_WIDTH = 4.6, 3.0, 0.078

Style = dict[str, Any]


class Layout:
    """A report's panels and styles. A cell looks the same in every plot.

    The paper's grid has a panel for each model. Variants share their axes.
    """

    def __init__(self, cells: Sequence[Cell], baseline: Sequence[Cell] = ()) -> None:
        self.panels: dict[str, list[Cell]] = {}
        self.styles: dict[Cell, Style] = {}
        names = {(cell.model_name, cell.name) for cell in cells}
        if baseline or len(names) > len(dict(names)) or any(cell.given_name for cell in cells):
            self._by_variant(cells, baseline)
        else:
            self._by_model(cells)

    def figure(
        self,
        cells: Sequence[Cell],
        draw: Callable[[Axes, Cell, Style], None],
        x: str,
        y: str,
        width: float = NARROW,
    ) -> Figure | None:
        """These cells in their panels, on shared scales, with one legend."""
        panels = {
            title: drawn
            for title, members in self.panels.items()
            if (drawn := [cell for cell in members if cell in cells])
        }
        if not panels:
            return None
        rows = math.ceil(len(panels) / COLUMNS)
        columns = math.ceil(len(panels) / rows)
        width = max(width, PANEL_WIDTH * columns)
        titles = [wrapped(title, width / columns - 0.6) for title in panels]
        title_height = 0.15 * max(title.count("\n") for title in titles)
        figure = Figure(figsize=(width, 0.8 + (2 + title_height) * rows))
        first = None
        for number, (title, members) in enumerate(zip(titles, panels.values(), strict=True), 1):
            axes = figure.add_subplot(rows, columns, number, sharex=first, sharey=first)
            axes.set_title(title)
            first = first or axes
            for cell in members:
                draw(axes, cell, dict(self.styles[cell]))
        finish(figure, [self.styles[cell] for members in panels.values() for cell in members], x, y)
        return figure

    def place(self, cell: Cell) -> float:
        """Where a cell stands among those of its panel, from -0.5 to 0.5."""
        labels = list(dict.fromkeys(style["label"] for style in self.styles.values()))
        return (labels.index(self.styles[cell]["label"]) + 0.5) / len(labels) - 0.5

    def _by_model(self, cells: Sequence[Cell]) -> None:
        """A colour for each fusion and a line for each objective."""
        objectives = in_column_order(cell.objective_name for cell in cells)
        for cell in cells:
            # A late cell is also drawn beside each early one that it stands in for.
            peers = [early for early in cells if early.has_late_twin(cell)]
            for name in dict.fromkeys(peer.name for peer in peers or [cell]):
                self.panels.setdefault(name, []).append(cell)
            number = objectives.index(cell.objective_name)
            self.styles[cell] = _style(
                f"{cell.fusion} fusion, {cell.objective_name}",
                BLUE if cell.fusion == "early" else ORANGE,
                MARKERS[number % len(MARKERS)],
                LINES[number % len(LINES)],
            )

    def _by_variant(self, cells: Sequence[Cell], baseline: Sequence[Cell]) -> None:
        apart = ("model", "fusion", "objective") if len(cells) > MOST_IN_A_PANEL else ()
        series = {cell: cell.label_without(*apart) or "default" for cell in cells}
        # The first style, a dark grey, is the baseline's.
        order = list(dict.fromkeys(series[cell] for cell in [*baseline, *cells]))
        for cell in cells:
            title = ", ".join(cell.axis_name(axis) for axis in apart if axis in cell.axes_shown)
            self.panels.setdefault(title, []).append(cell)
            self.styles[cell] = numbered_style(
                series[cell], order.index(series[cell]) + (not baseline)
            )


def numbered_style(label: str, number: int) -> Style:
    """One of many styles, which differ in print without colour too."""
    rounds, place = divmod(number, len(PALETTE))
    return _style(label, PALETTE[place], MARKERS[place], LINES[rounds % len(LINES)])


def finish(figure: Figure, styles: Sequence[Style], x: str, y: str) -> None:
    """Names the axes, and adds a legend above them, for which the figure grows."""
    if len(figure.axes) == 1:
        figure.axes[0].set(xlabel=wrapped(x, figure.get_figwidth() - 0.8), ylabel=y)
    else:
        figure.supxlabel(x, size="medium")
        figure.supylabel(y, size="medium")
    width = figure.get_figwidth()
    by_label = {wrapped(style["label"], width - 0.8): style for style in styles}
    entry = 0.6 + 0.9 * LETTER_WIDTH * max(
        len(line) for label in by_label for line in label.split("\n")
    )
    rows = math.ceil(len(by_label) / max(1, int(width / entry)))
    lines = [figure.axes[0].plot([], [], **style)[0] for style in by_label.values()]
    figure.legend(
        lines, list(by_label), loc="outside upper center", ncols=math.ceil(len(lines) / rows)
    )
    extra_lines = rows + sum(label.count("\n") for label in by_label)
    figure.set_figheight(figure.get_figheight() + 0.19 * extra_lines)


def wrapped(text: str, inches: float) -> str:
    """The text in lines that fit this width."""
    return textwrap.fill(text, int(inches / LETTER_WIDTH))


def _style(label: str, colour: str, marker: str, line: str) -> Style:
    return {"label": label, "color": colour, "marker": marker, "ls": line, "ms": 3.5}
