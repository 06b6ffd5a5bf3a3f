"""Compares each cell with the baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnr_jax.errors import require_choice
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.questions import Effect
from nnr_jax.studies.statistics import Sample, difference


def baseline_cells(cells: Sequence[Cell], name: str) -> list[Cell]:
    """The cells that go by this name: that of a variant, or of an unnamed row."""
    require_choice("baseline", name, dict.fromkeys(cell.given_name or cell.name for cell in cells))
    return [cell for cell in cells if name == (cell.given_name or cell.name)]


def counterparts(cells: Sequence[Cell], baseline: Sequence[Cell]) -> dict[Cell, Cell]:
    """Each other cell's counterpart: the one of the baseline at the same point of any grid."""
    keys = {key for cell in baseline for key in cell.point}
    varied = [key for key in keys if len({c.point[key] for c in baseline if key in c.point}) > 1]

    def is_like(cell: Cell, other: Cell) -> bool:
        shared = [key for key in varied if key in cell.point and key in other.point]
        same_point = all(cell.point[key] == other.point[key] for key in shared)
        return same_point and cell.test_data == other.test_data

    alike = {c: [b for b in baseline if is_like(c, b)] for c in cells if c not in baseline}
    return {cell: found[0] for cell, found in alike.items() if len(found) == 1}


def against_baseline(
    samples: Mapping[Cell, Sample],
    pairs: Mapping[Cell, Cell],
    name: str,
    compare: Mapping[str, Any],
) -> dict[Cell, Effect]:
    """Each cell's difference from its counterpart. The intervals share the error rate."""
    tested = {cell: other for cell, other in pairs.items() if {cell, other} <= samples.keys()}
    effects = {}
    for cell, other in tested.items():
        terms = [(1, samples[cell]), (-1, samples[other])]
        found = difference(terms, compare["error_rate"] / len(tested), compare["margin"])
        effects[cell] = Effect(f"Against {name}", cell.label, {cell: 1, other: -1}, found)
    return effects
