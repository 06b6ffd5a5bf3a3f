"""The runs of one cell: a trial for each temperature, and then the winner on all seeds."""

import math

from nnr_jax.errors import InputError
from nnr_jax.objectives import merit
from nnr_jax.runs.resuming import RunSpec
from nnr_jax.studies.folder import StudyFolder
from nnr_jax.studies.plan import PlannedCell

# Each temperature with its validation score, or with None if a seed diverged.
Sweep = list[tuple[float, float | None]]


def trial_runs(folder: StudyFolder, cell: PlannedCell) -> list[RunSpec]:
    """A run on the sweep's seeds for each temperature to try."""
    changes = {"seeds": cell.sweep_seeds, "train.refit": False}
    return [
        RunSpec.of(
            cell.settings.changed(changes | {"temperature": temperature}),
            folder.trial(cell, temperature),
            f"{cell.label} t={temperature:g}",
        )
        for temperature in cell.temperatures
    ]


def sweep_scores(folder: StudyFolder, cell: PlannedCell) -> Sweep:
    """How the finished trials validated."""
    metric, scores = cell.settings["train.select_by"], Sweep()
    for temperature in cell.temperatures:
        valid = folder.trial(cell, temperature).results().frame("valid")
        mean = valid[metric].mean(skipna=False) if metric in valid else math.nan
        scores.append((temperature, None if math.isnan(mean) else mean))
    return scores


def final_run(folder: StudyFolder, cell: PlannedCell, sweep: Sweep) -> RunSpec:
    """The run at the best temperature of the sweep, or at the cell's own if it has no sweep."""
    metric = cell.settings["train.select_by"]
    scores = {
        temperature: merit(metric, score) for temperature, score in sweep if score is not None
    }
    if sweep and not scores:
        raise InputError("training diverged at every temperature")
    temperature = max(scores, key=scores.__getitem__, default=cell.settings["temperature"])
    settings = cell.settings.changed({"temperature": temperature})
    return RunSpec.of(settings, folder.run(cell, temperature), cell.label)


def known_runs(folder: StudyFolder, cell: PlannedCell) -> tuple[list[RunSpec], RunSpec | None]:
    """A cell's trials, and its final run if the trials have decided on one."""
    trials = trial_runs(folder, cell)
    if not all(trial.is_published for trial in trials):
        return trials, None
    sweep = sweep_scores(folder, cell)
    has_winner = not sweep or any(score is not None for _, score in sweep)
    return trials, final_run(folder, cell, sweep) if has_winner else None
