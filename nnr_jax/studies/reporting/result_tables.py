"""The table of results, and the one that says what each name stands for."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import pandas as pd

from nnr_jax.evaluation.results import mean_and_spread
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.labels import in_column_order
from nnr_jax.studies.plan import BORROWED
from nnr_jax.studies.reporting.effect_tables import interval_text, marked_estimate
from nnr_jax.studies.reporting.published import MEASURES, SIGMOID, published
from nnr_jax.studies.reporting.table import Column, Table, title_of
from nnr_jax.studies.statistics import Difference

BORROWED_MARK, EDGE_MARK = "†", "‡"
MARKS = {
    BORROWED_MARK: "Borrowed from the paper's authors, not tuned on this data.",
    EDGE_MARK: "At the edge of the temperatures tried, so the best may lie beyond it.",
}


@dataclasses.dataclass(frozen=True)
class Row:
    """A row of results. It has either `cells` of ours or figures that are `given`, by objective."""

    name: str
    fusion: str = ""
    cells: Mapping[str, Cell] = dataclasses.field(default_factory=dict)
    given: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)


class ResultsTable:
    """Lays cells out as in Table 2: a row per name and fusion, a column per metric and objective.

    What all cells share goes into the caption, and gets no column.
    """

    def __init__(self, cells: Sequence[Cell], split: str) -> None:
        self._cells, self._split = cells, split
        # Without a column for each objective, all cells stand in the one named "".
        is_split = any("objective" in cell.axes_shown for cell in cells)
        self._column_of = {cell: cell.objective_name if is_split else "" for cell in cells}
        self._objectives = in_column_order(self._column_of.values())

    def of(
        self, metrics: Sequence[str], caption: str, differences: Mapping[Cell, Difference] = {}
    ) -> Table:
        """The table of these metrics, with any differences from the baseline."""
        rows = list(self._rows(metrics))
        is_named = any(cell.given_name for cell in self._cells)
        columns = [Column("Method" if is_named else "Model", [r.name for r in rows], is_label=True)]
        if any("fusion" in cell.axes_shown for cell in self._cells):
            columns.append(Column("Fusion", [row.fusion for row in rows], is_label=True))
        for metric in metrics:
            columns += self._metric_columns(rows, metric, is_detail=metric != metrics[0])
        if differences:
            title = title_of(self._cells[0].first.settings["compare.metric"])
            for heading, text in ((f"Δ {title}", marked_estimate), ("Interval", interval_text)):
                columns += self._columns(
                    rows, heading, {c: text(d) for c, d in differences.items()}
                )
        columns += self._unless_alike(rows, "Seeds", _seeds)
        columns += self._unless_alike(rows, "Temperature", _temperature)
        references = [number for number, row in enumerate(rows) if not row.fusion]
        return Table(" ".join([caption, *self._notes(metrics)]), columns, references[:1])

    def _rows(self, metrics: Sequence[str]) -> Iterator[Row]:
        by_row: dict[tuple[str, str], dict[str, Cell]] = {}
        for cell in self._cells:
            by_row.setdefault((cell.name, cell.fusion), {})[self._column_of[cell]] = cell
        for (name, fusion), cells in by_row.items():
            yield Row(name, fusion, cells)
            theirs = {column: _published_texts(cell) for column, cell in cells.items()}
            if set(metrics) == set(MEASURES) and any(theirs.values()):
                yield Row(f"{name}, published", fusion, given=theirs)
        references: dict[str | None, dict] = {}
        for cell in self._cells if self._split == "test" else ():
            if "references" in cell.context:
                references.setdefault(cell.variant.get("data"), {}).update(
                    cell.context["references"]
                )
        for data, rankings in references.items():
            for name, values in rankings.items():
                texts = {metric: _number(values.get(metric)) for metric in metrics}
                title = name.capitalize() + (f" (data={data})" if data else "")
                yield Row(title, given=dict.fromkeys(self._objectives, texts))

    def _metric_columns(
        self, rows: Sequence[Row], metric: str, is_detail: bool
    ) -> Iterator[Column]:
        for objective in self._objectives:
            texts, means = [row.given.get(objective, {}).get(metric, "") for row in rows], {}
            for number, row in enumerate(rows):
                if cell := row.cells.get(objective):
                    values = 100 * cell.metrics(self._split).get(metric, pd.Series(dtype=float))
                    status = cell.status(next(iter(cell.run_of)))
                    texts[number] = mean_and_spread(values, 1) if cell.survivors else status
                    means[number] = values.mean()
            known = pd.Series(means, dtype=float).dropna().round(1)
            column = _column(title_of(metric).removesuffix(" (paper)"), objective, texts)
            best = known.index[known == known.max()].tolist() if known.nunique() > 1 else []
            yield dataclasses.replace(column, is_detail=is_detail, bold=best)

    def _columns(self, rows: Sequence[Row], title: str, texts: Mapping) -> list[Column]:
        return [
            _column(title, objective, [texts.get(row.cells.get(objective), "") for row in rows])
            for objective in self._objectives
        ]

    def _unless_alike(
        self, rows: Sequence[Row], title: str, text: Callable[[Cell], str]
    ) -> list[Column]:
        """A fact's columns. There are none if the caption has it, and none for ones alone."""
        texts = {cell: text(cell) for cell in self._cells}
        columns = self._columns(rows, title, texts) if len(set(texts.values())) > 1 else []
        return [column for column in columns if set(column.texts) - {"", "1"}]

    def _notes(self, metrics: Sequence[str]) -> Iterator[str]:
        """What all cells share, and what the marks mean."""
        cells = self._cells
        facts = {
            "Fusion": {cell.fusion for cell in cells},
            "Objective": {cell.objective_name for cell in cells},
            "Seeds": {_seeds(cell).removeprefix(f"{len(cell.run_of)}/") for cell in cells},
            "Temperature": set(map(_temperature, cells)),
        }
        if facts["Temperature"] in ({""}, {"1"}):
            del facts["Temperature"]
        yield from (f"{name}: {min(texts)}." for name, texts in facts.items() if len(texts) == 1)
        temperatures = "".join(map(_temperature, cells))
        yield from (f"{mark} {text}" for mark, text in MARKS.items() if mark in temperatures)
        if set(metrics) == set(MEASURES) and any(map(_published_texts, cells)):
            yield SIGMOID


def _column(title: str, objective: str, texts: Sequence[str]) -> Column:
    return Column(objective, texts, group=title) if objective else Column(title, texts)


def _seeds(cell: Cell) -> str:
    return f"{len(cell.survivors)}/{len(cell.run_of)}"


def _temperature(cell: Cell) -> str:
    if cell.temperature is None:
        return ""
    if cell.first.temperature_source == BORROWED:
        return f"{cell.temperature:g}{BORROWED_MARK}"
    return f"{cell.temperature:g}{EDGE_MARK if cell.at_edge else ''}"


def _published_texts(cell: Cell) -> dict[str, str]:
    row = published(cell)
    return {} if row is None else {name: f"{row[name]} ± {row[f'{name}_std']}" for name in MEASURES}


def _number(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def variants_table(cells: Sequence[Cell], baseline: Cell) -> Table:
    """What each name stands for, by the settings in which it differs from the baseline."""

    def changes(cell: Cell) -> str:
        own = cell.readable
        unset = dict.fromkeys(baseline.variant.keys() - cell.variant.keys(), "None")
        changed = {key: own[key] for key in own if own[key] != baseline.readable.get(key)}
        is_alike = (cell.model, cell.fusion) == (baseline.model, baseline.fusion)
        listed = sorted((changed | unset if is_alike else changed).items())
        return ", ".join(f"{key}={value}" for key, value in listed)

    named = [cell for cell in cells if cell.given_name]
    models = [f"{cell.model_name}, {cell.fusion} fusion, {cell.objective_name}" for cell in named]
    columns = [
        Column("Method", [cell.label for cell in named], is_label=True),
        Column("Model", models, is_label=True),
        Column("Other settings", list(map(changes, named)), is_label=True),
    ]
    caption = f"What each name stands for, as far as it differs from {baseline.label}."
    return Table(caption, [columns[0], *(own for own in columns[1:] if len(set(own.texts)) > 1)])
