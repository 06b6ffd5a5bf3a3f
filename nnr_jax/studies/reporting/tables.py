"""The table of results, as plain text that `markup` and the page then set."""

import dataclasses
from collections.abc import Sequence

import pandas as pd

from nnr_jax.evaluation.results import mean_and_spread
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.plan import BORROWED
from nnr_jax.studies.reporting.published import MEASURES, published

TITLES = {"auc": "AUC", "mrr": "MRR", "ndcg@5": "nDCG@5", "ndcg@10": "nDCG@10"}
BORROWED_MARK, EDGE_MARK = "†", "‡"
MARKS = {
    BORROWED_MARK: "Borrowed from the paper's authors, not tuned on this data.",
    EDGE_MARK: "At the edge of the temperatures tried, so the best may lie beyond it.",
}
SIGMOID = (
    "The published AUC passed through a sigmoid, which saturates on large scores and can give "
    "50.0; ours is on raw scores."
)


@dataclasses.dataclass(frozen=True)
class Table:
    """A table as text. `labels` head its first columns, and each of `groups` spans `columns`."""

    caption: str
    labels: list[str]
    groups: list[str]
    columns: list[str]
    rows: list[list[str]]
    bold: set[tuple[int, int]] = dataclasses.field(default_factory=set)


def title_of(metric: str) -> str:
    """What a report calls a metric."""
    title = TITLES.get(metric.removeprefix("paper_"), metric)
    return f"{title} (paper)" if metric.startswith("paper_") else title


def results_table(cells: Sequence[Cell], split: str, metrics: Sequence[str], caption: str) -> Table:
    """Results as in Table 2: a row per model and fusion, a column per metric and objective."""
    objectives = sorted({cell.objective for cell in cells}, key=lambda name: (name != "ce", name))
    by_row: dict[tuple[str, str], dict[str, Cell]] = {}
    for cell in cells:
        by_row.setdefault((cell.name, cell.fusion), {})[cell.objective] = cell
    rows, means = list[list[str]](), {}
    for label, own in by_row.items():
        found = [own.get(objective) for objective in objectives]
        values = [_percent(cell, split, metric) for metric in metrics for cell in found]
        means[len(rows)] = [column.mean() for column in values]
        texts = [
            _text(cell, column) for cell, column in zip(found * len(metrics), values, strict=True)
        ]
        rows.append([*label, *texts, *map(_seeds, found), *map(_temperature, found)])
        if set(metrics) == set(MEASURES):
            rows += _published_row(label, found)
    best = pd.DataFrame.from_dict(means, "index").dropna(axis=1, how="all")
    bold = {(row, 2 + column) for column, row in best.idxmax().items()} if len(means) > 1 else set()
    rows += _reference_rows(cells, metrics, len(objectives)) if split == "test" else []
    temperatures = "".join(map(_temperature, cells))
    notes = [f"{mark} {text}" for mark, text in MARKS.items() if mark in temperatures]
    if set(metrics) == set(MEASURES) and any(published(cell) is not None for cell in cells):
        notes.append(SIGMOID)
    names = {cell.objective: cell.objective_name for cell in cells}
    if len({name.partition("#")[0] for name in names}) == len(names):
        names = {objective: name.partition("#")[0] for objective, name in names.items()}
    groups = [
        *(title_of(metric).removesuffix(" (paper)") for metric in metrics),
        "Seeds",
        "Temperature",
    ]
    columns = [names[objective] for objective in objectives]
    return Table(" ".join([caption, *notes]), ["Model", "Fusion"], groups, columns, rows, bold)


def _percent(cell: Cell | None, split: str, metric: str) -> pd.Series:
    return 100 * (cell.metrics(split) if cell else pd.DataFrame()).get(
        metric, pd.Series(dtype=float)
    )


def _text(cell: Cell | None, values: pd.Series) -> str:
    if cell and not cell.survivors:
        return cell.status(next(iter(cell.run_of)))
    return mean_and_spread(values, decimals=1) if cell else ""


def _seeds(cell: Cell | None) -> str:
    return f"{len(cell.survivors)}/{len(cell.run_of)}" if cell else ""


def _temperature(cell: Cell | None) -> str:
    if not cell or cell.temperature is None:
        return ""
    if cell.first.temperature_source == BORROWED:
        return f"{cell.temperature:g}{BORROWED_MARK}"
    return f"{cell.temperature:g}{EDGE_MARK if cell.at_edge else ''}"


def _published_row(label: tuple[str, str], cells: Sequence[Cell | None]) -> list[list[str]]:
    found = [published(cell) if cell else None for cell in cells]
    if all(row is None for row in found):
        return []
    texts = [
        "" if row is None else f"{row[name]} ± {row[f'{name}_std']}"
        for name in MEASURES
        for row in found
    ]
    return [[f"{label[0]}, published", label[1], *texts, *[""] * (2 * len(cells))]]


def _reference_rows(cells: Sequence[Cell], metrics: Sequence[str], columns: int) -> list[list[str]]:
    known = {
        cell.variant.get("data"): cell.context["references"]
        for cell in cells
        if "references" in cell.context
    }
    return [
        [
            name.capitalize() + (f" (data={data})" if data else ""),
            "",
            *(_number(values.get(metric)) for metric in metrics for _ in range(columns)),
            *[""] * (2 * columns),
        ]
        for data, references in known.items()
        for name, values in references.items()
    ]


def _number(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"
