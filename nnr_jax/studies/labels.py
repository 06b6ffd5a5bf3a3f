"""Gives cells the words by which tables and plots tell them apart."""

import re
from collections.abc import Iterable, Mapping, Sequence

from nnr_jax.models import RECIPES, family_of
from nnr_jax.models.hashing import is_custom, name_of
from nnr_jax.studies.cells import Cell

# A name states these in brackets.
PROTOCOL_KEYS = ("signals", "signals_delay")


def label_cells(cells: Sequence[Cell]) -> list[Cell]:
    """Sets what each cell's name shows, and puts the cells in the order of the report."""
    short, protocols = _short_names(cells), {cell.protocol for cell in cells}
    for cell in cells:
        cell.protocol_shown = len(protocols) > 1
        cell.readable = {
            key: short.get(value, value)
            for key, value in cell.variant.items()
            if value != cell.model or key == "user.scorer"
        }
        cell.objective_name = short.get(cell.objective, cell.objective.upper())
        # A given name says it all, unless it stands for several cells.
        peers = [other for other in cells if other.given_name == cell.given_name]
        differing = [
            key for key in cell.point if any(_differs(cell, other, key) for other in peers)
        ]
        cell.axes_shown = [key for key in ("model", "fusion", "objective") if key in differing]
        shown = [key for key in cell.readable if key in differing or not cell.given_name]
        cell.keys_shown = [key for key in shown if key not in PROTOCOL_KEYS]
    return sorted(cells, key=_order)


def in_column_order(objectives: Iterable[str]) -> list[str]:
    """The distinct names of objectives, with cross-entropy first as in the paper."""
    return sorted(set(objectives), key=lambda name: (name != "CE", name))


def _differs(cell: Cell, other: Cell, key: str) -> bool:
    """That another model or fusion lacks a setting is no difference."""
    is_alike = (cell.model, cell.fusion) == (other.model, other.fusion)
    return (is_alike or key in other.point) and cell.point[key] != other.point.get(key)


def _short_names(cells: Sequence[Cell]) -> dict[str, str]:
    """Each "Name#hash" by its name, and by the fields that tell it from others of that name."""
    fields: dict[str, Mapping[str, str]] = {}
    for cell in cells:
        fields |= cell.context.get("fields", {})
    custom = {value for cell in cells for value in cell.point.values() if is_custom(value)}

    def described(text: str) -> str:
        namesakes = [fields.get(other, {}) for other in custom if name_of(other) == name_of(text)]
        telling = [
            f"{key}={value}"
            for key, value in fields.get(text, {}).items()
            if any(other.get(key) != value for other in namesakes)
        ]
        return f"{name_of(text)}({', '.join(telling)})" if telling else name_of(text)

    short = {text: described(text) for text in custom}
    # Parts that differ in their code alone keep their hashes.
    return {
        text: text if list(short.values()).count(name) > 1 else name for text, name in short.items()
    }


def _order(cell: Cell) -> tuple:
    """Named cells as they were given, and then the others as in the paper, by rising settings."""
    models = list(RECIPES)
    place = (models.index(family_of(cell.model)), cell.fusion, models.index(cell.model))
    pieces = re.split(r"(?<==)(-?\d+\.?\d*(?:e[+-]?\d+)?)", cell.variant_name)
    by_value = [float(piece) if number % 2 else piece for number, piece in enumerate(pieces)]
    given = (not cell.given_name, cell.first.rank)
    return *given, cell.variant.get("data", ""), *place, by_value, cell.objective
