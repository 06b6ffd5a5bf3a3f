"""The report's tables, as plain text that `markup` and the page then set."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from nnr_jax.custom.identity import name_of
from nnr_jax.reporting.cells import Cell
from nnr_jax.reporting.published import MEASURES, published
from nnr_jax.reporting.questions import OVERALL, Effect
from nnr_jax.results import mean_and_spread
from nnr_jax.studies.planning import BORROWED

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
    """`labels` head the text columns on the left. Each of `groups` spans all of `columns`."""

    caption: str
    labels: list[str]
    groups: list[str]
    columns: list[str]
    rows: list[list[str]]
    bold: set[tuple[int, int]] = dataclasses.field(default_factory=set)


def title_of(metric: str) -> str:
    return TITLES.get(metric.removeprefix("paper_"), metric) + " (paper)" * metric.startswith(
        "paper_"
    )


def results_table(cells: Sequence[Cell], split: str, metrics: Sequence[str], caption: str) -> Table:
    """In Table 2's layout: a row per model and fusion, a column per metric and objective."""
    objectives = sorted({cell.objective for cell in cells}, key=lambda it: (it != "ce", it))
    by_row: dict[tuple[str, str], dict[str, Cell]] = {}
    for cell in cells:
        by_row.setdefault((cell.name, cell.fusion), {})[cell.objective] = cell
    rows, means = list[list[str]](), {}
    for label, own in by_row.items():
        found = [own.get(objective) for objective in objectives]
        values = [_percent(cell, split, metric) for metric in metrics for cell in found]
        means[len(rows)] = [it.mean() for it in values]
        texts = [_text(cell, it) for cell, it in zip(found * len(metrics), values, strict=True)]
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
    if len({name_of(it) if "#" in it else it for it in names}) == len(names):
        names = {objective: name.partition("#")[0] for objective, name in names.items()}
    groups = [*(title_of(it).removesuffix(" (paper)") for it in metrics), "Seeds", "Temperature"]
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
    borrowed = cell.first.temperature_source == BORROWED
    return f"{cell.temperature:g}{BORROWED_MARK * borrowed}{EDGE_MARK * cell.at_edge}"


def _published_row(label: tuple[str, str], cells: Sequence[Cell | None]) -> list[list[str]]:
    found = [published(cell) if cell else None for cell in cells]
    if all(it is None for it in found):
        return []
    texts = ["" if it is None else f"{it[m]} ± {it[f'{m}_std']}" for m in MEASURES for it in found]
    return [[f"{label[0]}, published", label[1], *texts, *[""] * (2 * len(cells))]]


def _reference_rows(cells: Sequence[Cell], metrics: Sequence[str], columns: int) -> list[list[str]]:
    known = {
        it.variant.get("data"): it.context["references"]
        for it in cells
        if "references" in it.context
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


def effects_table(effects: Sequence[Effect], caption: str) -> Table:
    def row(effect: Effect) -> list[str]:
        it = effect.difference
        interval = f"{100 * it.low:+.2f} to {100 * it.high:+.2f}"
        interval = interval if math.isfinite(it.low) else "needs two seeds"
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


def by_seed(cells: Sequence[Cell]) -> pd.DataFrame:
    """A row per cell and seed. Metrics are fractions, and those without a prefix are the test's."""
    tables = []
    for cell in cells:
        epochs = {
            seed: run.results.best_epochs[run.results.seeds.index(seed)]
            for seed, run in cell.run_of.items()
            if run.results
        }
        axes = {"model": cell.model, "fusion": cell.fusion, "objective": cell.objective}
        seeds = pd.Index(cell.run_of)
        table = pd.DataFrame({**axes, "seed": seeds, "status": seeds.map(cell.status)}, seeds)
        table = table.join([cell.metrics("test"), cell.metrics("valid").add_prefix("valid_")])
        counts = cell.context.get("parameters")
        facts = {
            "temperature": cell.temperature,
            "temperature_source": cell.first.temperature_source,
            "temperature_at_edge": cell.at_edge,
            "best_epoch": pd.Series(epochs, dtype="Int64"),
            "train_seconds": cell.train_seconds(),
            "parameters": sum(counts.values()) if counts else None,
            "synthetic": any(run.results.synthetic for run in cell.runs if run.results),
            "error": cell.first.error,
        }
        tables.append(table.loc[seeds].assign(**{**cell.variant, **facts}))
    return pd.concat(tables, ignore_index=True).astype({"parameters": "Int64"})
