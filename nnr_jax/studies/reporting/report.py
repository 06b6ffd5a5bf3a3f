"""A report on any runs: its notes, tables, comparisons and plots."""

import base64
import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from nnr_jax.evaluation.beyond_accuracy import is_beyond_accuracy
from nnr_jax.evaluation.metrics import METRICS, OFFICIAL, PAPER_MEANS
from nnr_jax.evaluation.results import by_impression
from nnr_jax.figures import Figure
from nnr_jax.files import as_text, user_path
from nnr_jax.runs.workdir import PathLike, Workdir
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.collect import FoundRun, find_runs
from nnr_jax.studies.questions import OVERALL, answer
from nnr_jax.studies.reporting import markup, plots, tables
from nnr_jax.studies.reporting.by_seed import by_seed
from nnr_jax.studies.reporting.effect_tables import effects_table, published_effects_table
from nnr_jax.studies.reporting.published import MEASURES
from nnr_jax.studies.reporting.saving import save_files
from nnr_jax.studies.statistics import Sample
from nnr_jax.studies.variants import into_cells

HISTORY_BINS = {"0": 0, "1-5": 5, "6-15": 15, "16-50": 50, ">50": np.inf}
LATEX_HEAD = "% Needs \\usepackage{booktabs,graphicx}.\n"


class Report:
    """Tables, comparisons and plots of some runs. `report` and `study` make one.

    Attributes:
        results: A row for each cell and seed.
        notes: Sentences on what a reader of the results should know.
        failed: The cells that failed in the call of `study` that made this report.
    """

    def __init__(self, folders: Sequence[PathLike], failed: Sequence[str] = ()) -> None:
        self.folders, self.failed = folders, list(failed)
        runs, self.notes = find_runs(folders)
        self._cells, confounders = into_cells(runs)
        self._compare = self._cells[0].first.settings.section("compare")
        self._split = "test" if any(len(cell.metrics("test")) for cell in self._cells) else "valid"
        self._by_history: dict[Cell, pd.Series] = {}
        self._effects = answer(dict(self._read_impressions()), self._compare)
        self.results = by_seed(self._cells)
        if confounders:
            self.notes.append(
                f"The runs also differ in {', '.join(confounders)}, which may confound them."
            )
        self.notes += self._problems()

    @property
    def summary(self) -> str:
        """How many cells there are, and how many seeds have finished."""
        counts = collections.Counter(self.results["status"])
        listed = ", ".join(f"{count} {status}" for status, count in counts.items())
        return f"Cells: {len(self._cells)}. Seeds: {listed}."

    @property
    def effects(self) -> pd.DataFrame:
        """A row for each comparison, with its interval and its verdict."""
        names = ("estimate", "low", "high", "verdict")
        rows = [
            (effect.question, effect.subject, *(getattr(effect.difference, name) for name in names))
            for effect in self._effects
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
        """The tables, by name."""
        split = {"test": "Test", "valid": "Validation"}[self._split]
        synthetic = " on synthetic data" if self.results["synthetic"].any() else ""

        def caption(measures: str) -> str:
            what = f"{split} results{synthetic} in {measures}, in percent"
            spread = "mean ± standard deviation of the seeds that survived"
            return " ".join([f"{what}: {spread}.", *self._word_vectors(), *self._overlaps()])

        measured = dict.fromkeys(name for cell in self._cells for name in cell.metrics(self._split))
        beyond = list(filter(is_beyond_accuracy, measured))
        metrics = [*OFFICIAL, *(name for name in measured if name not in (*METRICS, *beyond))]
        paper = "the paper's measures (users with a history, pooled AUC, MRR of the first click)"
        lay_out = functools.partial(tables.results_table, self._cells, self._split)
        made = {
            "results": lay_out(metrics, caption("MIND's official metrics")),
            "paper": lay_out(MEASURES, caption(paper)),
        }
        if beyond:
            made["beyond_accuracy"] = lay_out(beyond, caption("metrics beyond accuracy"))
        answered = {
            effect.question for effect in self._effects if effect.subject.startswith(OVERALL)
        }
        main = [
            effect
            for effect in self._effects
            if effect.subject.startswith(OVERALL) or effect.question not in answered
        ]
        if main:
            made["effects"] = effects_table(main, " ".join([self._method(), *self._overlaps()]))
        if others := [effect for effect in self._effects if effect not in main]:
            made["each_effect"] = effects_table(others, "The single comparisons, in points.")
        for table in published_effects_table(self._effects):
            made["published_effects"] = table
        return made

    @functools.cached_property
    def plots(self) -> dict[str, Figure]:
        """The figures, by name."""
        cells, metric = self._cells, self._compare["metric"]
        sizes = {
            f"{cell.name}, {cell.fusion}": cell.context["parameters"]
            for cell in cells
            if cell.context
        }
        drawn = {
            "effects": plots.effects(self._effects, metric),
            "learning": plots.learning_curves(cells, metric),
            "temperatures": plots.sweeps(cells),
            "parameters": plots.parameters(sizes),
            "cost": plots.cost(cells, self._split, metric),
            "history": plots.by_history(self._by_history, metric),
        }
        return {name: figure for name, figure in drawn.items() if figure}

    def save(self, out: PathLike) -> None:
        """Writes report.html, table.md, table.tex, results.csv, and each plot as SVG.

        It refuses to replace a file that no report wrote, or that has been edited since.
        """
        images = {name: figure.as_bytes("svg") for name, figure in self.plots.items()}
        texts = {
            "report.html": self._page(images),
            "table.md": "\n".join(map(markup.markdown, self.tables.values())),
            "table.tex": "\n".join([LATEX_HEAD, *map(markup.latex, self.tables.values())]),
            "results.csv": self.results.map(as_text).rename(columns=as_text).to_csv(index=False),
        }
        files = {name: text.encode(errors="replace") for name, text in texts.items()}
        files |= {f"plots/{name}.svg": image for name, image in images.items()}
        save_files(user_path(out), files)

    def __repr__(self) -> str:
        shown = [
            markup.plain(self.tables[name])
            for name in ("results", "effects")
            if name in self.tables
        ]
        return "\n\n".join([" ".join([self.summary, *self.notes]), *shown])

    def _read_impressions(self) -> Iterator[tuple[Cell, Sample]]:
        metric = self._compare["metric"]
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
        if any(
            run.settings.section("compare") != self._compare
            for cell in self._cells
            for run in cell.runs
        ):
            yield "The runs' `compare` settings differ; those of the first row are used."
        for cell in self._cells:
            name = f"{cell.name}, {cell.fusion}, {cell.objective_name}"
            if cell.first.error:
                yield f"{name} failed: {cell.first.error}"
            if sum(len(run.settings["seeds"]) for run in cell.runs) > len(cell.run_of):
                yield f"{name}: a seed that several runs have counts once."

    def _word_vectors(self) -> Iterator[str]:
        names: dict[str, dict[str, None]] = collections.defaultdict(dict)
        for cell in self._cells:
            if cell.word_vectors:
                names[cell.word_vectors][cell.name] = None
        for vectors, cells in names.items():
            whose = f" of {', '.join(cells)}" if len(names) > 1 else ""
            yield f"Word vectors{whose}: {vectors}."

    def _overlaps(self) -> Iterator[str]:
        for overlap in dict.fromkeys(overlap for cell in self._cells for overlap in cell.overlaps):
            yield f"Overlap: {overlap}."

    def _method(self) -> str:
        metric, margin = tables.title_of(self._compare["metric"]), self._compare["margin"]
        confidence = 1 - self._compare["error_rate"]
        return (
            f"Differences in test {metric}, in points, paired by seed and by user. The intervals "
            "reflect both, and are corrected so that all in this report hold together with "
            f"{100 * confidence:g}% confidence. Equivalent means within ±{100 * margin:g} points. "
            "A candidate-aware model is set against the mean of the agnostic ones, whose news "
            "encoders may differ too."
        )

    def _page(self, images: dict[str, bytes]) -> str:
        source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        page = jinja2.Template(source, autoescape=True, trim_blocks=True)
        embedded = {name: base64.b64encode(image).decode() for name, image in images.items()}
        title = ", ".join(Path(folder).resolve().name for folder in self.folders)
        return page.render(title=title, report=self, plots=embedded).lstrip()


def report(workdirs: PathLike | Sequence[PathLike], out: PathLike | None = None) -> Report:
    """A report on runs, studies or folders of them, finished or not.

    Args:
        workdirs: One or several folders, or `Run` objects.
        out: A folder to write the report's files to.
    """
    made = Report([workdirs] if isinstance(workdirs, PathLike) else list(workdirs))
    if out:
        made.save(out)
    return made


def learning_curve(workdir: Workdir, metric: str) -> Figure | None:
    """One run's validation metric by epoch."""
    cells, _ = into_cells([FoundRun.in_workdir(workdir)])
    return plots.learning_curves(cells, metric)
