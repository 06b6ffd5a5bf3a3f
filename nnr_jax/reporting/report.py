"""A report on any runs: its notes, tables, comparisons and plots."""

import base64
import collections
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from nnr_jax.beyond_accuracy import is_beyond_accuracy
from nnr_jax.figures import Figure
from nnr_jax.files import as_text, replacing
from nnr_jax.metrics import METRICS, OFFICIAL, PAPER_MEANS
from nnr_jax.reporting import markup, plots, tables
from nnr_jax.reporting.by_seed import by_seed
from nnr_jax.reporting.cells import Cell
from nnr_jax.reporting.effect_tables import effects_table, published_effects_table
from nnr_jax.reporting.finding import find
from nnr_jax.reporting.intervals import Sample
from nnr_jax.reporting.published import MEASURES
from nnr_jax.reporting.questions import OVERALL, answer
from nnr_jax.reporting.variants import into_cells
from nnr_jax.results import by_impression

HISTORY_BINS = {"0": 0, "1-5": 5, "6-15": 15, "16-50": 50, ">50": np.inf}
LATEX_HEAD = "% Needs \\usepackage{booktabs,graphicx}.\n"


class Report:
    """`results` has a row per seed, `effects` one per comparison, and `plots` the figures by name.

    `failed` names the cells that failed in the call of `study` that made this report.
    """

    def __init__(self, folders: Sequence[str | os.PathLike]) -> None:
        self.folders, self.notes = folders, list[str]()
        self.failed: list[str] = []
        self._cells = cells = into_cells(find(folders, self.notes.append), self.notes.append)
        self._compare = cells[0].first.config.compare
        self._split = "test" if any(len(cell.metrics("test")) for cell in cells) else "valid"
        self._by_history: dict[Cell, pd.Series] = {}
        self._effects = answer(dict(self._read_impressions()), self._compare)
        self.results = by_seed(cells)
        self.notes += self._problems()

    @property
    def summary(self) -> str:
        counts = collections.Counter(self.results["status"])
        listed = ", ".join(f"{count} {status}" for status, count in counts.items())
        return f"Cells: {len(self._cells)}. Seeds: {listed}."

    @property
    def effects(self) -> pd.DataFrame:
        names = ("estimate", "low", "high", "verdict")
        rows = [
            (it.question, it.subject, *(getattr(it.difference, n) for n in names))
            for it in self._effects
        ]
        return pd.DataFrame(rows, columns=["question", "subject", *names])

    @property
    def sweeps(self) -> pd.DataFrame:
        """The validation score of each temperature tried."""
        rows = [
            (cell.model, cell.fusion, cell.objective, cell.variant_name, *trial)
            for cell in self._cells
            for trial in cell.first.sweep
        ]
        names = ["model", "fusion", "objective", "variant", "temperature", "score"]
        return pd.DataFrame(rows, columns=names)

    @functools.cached_property
    def tables(self) -> dict[str, tables.Table]:
        split = {"test": "Test", "valid": "Validation"}[self._split]
        synthetic = " on synthetic data" * bool(self.results["synthetic"].any())
        caption = f"{split} results{synthetic} in %s, in percent: "
        caption += "mean ± standard deviation of the seeds that survived."
        measured = dict.fromkeys(name for cell in self._cells for name in cell.metrics(self._split))
        beyond = list(filter(is_beyond_accuracy, measured))
        metrics = [*OFFICIAL, *(name for name in measured if name not in (*METRICS, *beyond))]
        paper = "the paper's measures (users with a history, pooled AUC, MRR of the first click)"
        lay_out = functools.partial(tables.results_table, self._cells, self._split)
        made = {
            "results": lay_out(metrics, caption % "MIND's official metrics"),
            "paper": lay_out(MEASURES, caption % paper),
        }
        if beyond:
            made["beyond_accuracy"] = lay_out(beyond, caption % "metrics beyond accuracy")
        answered = {it.question for it in self._effects if it.subject.startswith(OVERALL)}
        main = [
            it
            for it in self._effects
            if it.subject.startswith(OVERALL) or it.question not in answered
        ]
        if main:
            made["effects"] = effects_table(main, self._method())
        if others := [it for it in self._effects if it not in main]:
            made["each_effect"] = effects_table(others, "The single comparisons, in points.")
        for table in published_effects_table(self._effects):
            made["published_effects"] = table
        return made

    @functools.cached_property
    def plots(self) -> dict[str, Figure]:
        cells, metric = self._cells, self._compare.metric
        sizes = {f"{it.name}, {it.fusion}": it.context["parameters"] for it in cells if it.context}
        drawn = {
            "effects": plots.effects(self._effects, metric),
            "learning": plots.learning_curves(cells, metric),
            "temperatures": plots.sweeps(cells),
            "parameters": plots.parameters(sizes),
            "cost": plots.cost(cells, self._split, metric),
            "history": plots.by_history(self._by_history, metric),
        }
        return {name: figure for name, figure in drawn.items() if figure}

    def save(self, out: str | os.PathLike) -> None:
        """Writes report.html, table.md, table.tex, results.csv, and each plot as SVG."""
        out, images = (
            Path(out).expanduser(),
            {n: it.as_bytes("svg") for n, it in self.plots.items()},
        )
        texts = {
            "report.html": self._page(images),
            "table.md": "\n".join(map(markup.markdown, self.tables.values())),
            "table.tex": "\n".join([LATEX_HEAD, *map(markup.latex, self.tables.values())]),
            "results.csv": self.results.map(as_text).rename(columns=as_text).to_csv(index=False),
        }
        files = {name: text.encode(errors="replace") for name, text in texts.items()}
        for name, content in (files | {f"plots/{n}.svg": it for n, it in images.items()}).items():
            with replacing(out / name) as draft:
                draft.write_bytes(content)

    def __repr__(self) -> str:
        shown = [
            markup.plain(self.tables[name])
            for name in ("results", "effects")
            if name in self.tables
        ]
        return "\n\n".join([" ".join([self.summary, *self.notes]), *shown])

    def _read_impressions(self) -> Iterator[tuple[Cell, Sample]]:
        metric = self._compare.metric
        for cell in self._cells:
            if (table := cell.impressions()) is not None and PAPER_MEANS.get(
                metric, metric
            ) in table:
                edges = [-1, *HISTORY_BINS.values()]
                bins = pd.cut(table["history_length"], edges, labels=list(HISTORY_BINS))
                self._by_history[cell] = (
                    by_impression(table, metric).groupby(bins, observed=False).mean()
                )
                yield cell, Sample.of(table, metric)

    def _problems(self) -> Iterator[str]:
        if self.results["synthetic"].any():
            yield "The data is synthetic, so these results say nothing about MIND."
        if self._effects and min(len(cell.survivors) for cell in self._by_history) < 3:
            yield "With fewer than three seeds in a cell, an interval can decide next to nothing."
        if any(run.config.compare != self._compare for cell in self._cells for run in cell.runs):
            yield "The runs' `compare` settings differ; those of the first row are used."
        for cell in self._cells:
            name = f"{cell.name}, {cell.fusion}, {cell.objective_name}"
            if cell.first.error:
                yield f"{name} failed: {cell.first.error}"
            if sum(len(run.config.seeds) for run in cell.runs) > len(cell.run_of):
                yield f"{name}: a seed that several runs have counts once."

    def _method(self) -> str:
        compare = self._compare
        return (
            f"Differences in test {tables.title_of(compare.metric)}, in points, paired by seed and "
            "by user. The intervals reflect both, and are corrected so that all in this report "
            f"hold together with {100 * (1 - compare.error_rate):g}% confidence. Equivalent means "
            f"within ±{100 * compare.margin:g} points. A candidate-aware model is set against the "
            "mean of the agnostic ones, whose news encoders may differ too."
        )

    def _page(self, images: dict[str, bytes]) -> str:
        source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        page = jinja2.Template(source, autoescape=True, trim_blocks=True)
        embedded = {name: base64.b64encode(image).decode() for name, image in images.items()}
        title = ", ".join(Path(folder).resolve().name for folder in self.folders)
        return page.render(title=title, report=self, plots=embedded).lstrip()
