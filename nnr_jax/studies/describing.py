"""What a study prints about itself: its plan, its pace, and the settings that it does not use."""

import datetime
import time
from collections.abc import Collection, Sequence

from nnr_jax.studies.plan import BORROWED, PlannedCell


def describe_plan(
    cells: Sequence[PlannedCell], done: Collection[str], total: int, shard: tuple[int, int]
) -> str:
    """A line for each cell of a job. The whole study has `total` cells."""
    share = f" of {total} (shard {shard[0]}/{shard[1]})" if shard[1] > 1 else ""
    trainings = sum(cell.replicas for cell in cells)
    lines = [f"Plan: {len(cells)} cells{share}, {trainings} trainings; {len(done)} cells are done"]
    width = max((len(cell.label) for cell in cells), default=0)
    for cell in cells:
        mark = "  done" if cell.name in done else ""
        lines.append(f"  {cell.label:{width}}  {_describe_work(cell)}{mark}")
    return "\n".join(lines)


def asked_in_vain(cells: Sequence[PlannedCell]) -> list[str]:
    """The keys that are set, but that no cell uses."""
    keys = {key for cell in cells for key in cell.settings.asked_in_vain}
    keys -= {key for cell in cells for key in cell.settings.in_effect}
    if any(cell.temperature_source == BORROWED for cell in cells):
        keys.discard("data.dataset")  # It says which of the authors' temperatures apply.
    return sorted(keys)


def _describe_work(cell: PlannedCell) -> str:
    settings, tried = cell.settings, cell.temperatures
    temperature = f"temperature {settings['temperature']:g}"
    if cell.temperature_source == BORROWED:
        temperature += " (borrowed)"
    if tried:
        temperature = f"best of {len(tried)} temperatures from {tried[0]:g} to {tried[-1]:g}"
    return f"{len(settings['seeds'])} seeds, {settings['train.epochs']} epochs, {temperature}"


def describe_pace(started: float, work: Sequence[int], number: int) -> str:
    """The time so far and the time left, before bundle `number`."""
    if not (done := sum(work[:number])):
        return ""
    spent = time.monotonic() - started
    so_far, left = (
        datetime.timedelta(seconds=round(seconds))
        for seconds in (spent, spent * sum(work[number:]) / done)
    )
    return f"  ({so_far} so far, about {left} left)"
