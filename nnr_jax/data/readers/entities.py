"""Reads the cells that list a text's entities, and keeps them in Arrow's form for the cache."""

import ast
import contextlib
import gc
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nnr_jax.data.text import Entity

# The offset of an entity that is listed for a text, which does not spell out its name.
UNPLACED = -1
_TYPES = (pa.string(), pa.float64(), pa.list_(pa.int64()), pa.list_(pa.string()))


def parse_entities(cell: Any, text: str = "") -> tuple[Entity, ...]:
    """A cell's entities. It is a list of names or of MIND's mappings, or such a list as text."""
    if isinstance(cell, str):
        cell = cell.strip()
        if cell in ("", "[]"):
            return ()
        if cell.startswith(("[{'", "['")):
            # pandas saves a list as Python prints it, and an array without its commas.
            cell = ast.literal_eval(re.sub(r"""(['"}])\s+(['"{])""", r"\1, \2", cell))
        else:
            cell = json.loads(cell)
    elif pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ()
    if not isinstance(cell, list | tuple | np.ndarray):
        raise ValueError("expected a list")
    return tuple(_entity(listed, text) for listed in cell)


def mentions(name: str, text: str) -> tuple[int, ...]:
    """Where a text spells out a name as whole words."""
    # The plain test first, since compiling a pattern for each name would take most of the time.
    if not name or name not in text:
        return ()
    return tuple(found.start() for found in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", text))


def _entity(listed: Any, text: str) -> Entity:
    if isinstance(listed, dict):
        return Entity(
            str(listed["WikidataId"]),
            float(listed.get("Confidence", 1)),
            tuple(map(int, listed.get("OccurrenceOffsets", [UNPLACED]))),
            tuple(map(str, listed.get("SurfaceForms", ()))),
        )
    if isinstance(listed, Entity):
        return listed
    if not isinstance(listed, str | int | np.integer):
        raise ValueError(f"expected a name or a mapping, not {listed!r}")
    name = str(listed)
    return Entity(name, 1.0, mentions(name, text) or (UNPLACED,), (name,))


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pauses the collector, which would take most of the time of making so many small tuples."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def entities_to_arrow(cells: Sequence[tuple[Entity, ...]]) -> pa.Array:
    flat = list(itertools.chain.from_iterable(cells))
    fields = [pa.array([entity[n] for entity in flat], kind) for n, kind in enumerate(_TYPES)]
    offsets = np.cumsum([0, *map(len, cells)])
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, Entity._fields))


def entities_from_arrow(cells: pa.Array) -> list[tuple[Entity, ...]]:
    def plain(values: pa.Array) -> list:
        return values.to_numpy(zero_copy_only=False).tolist()

    def tuples(lists: pa.Array, values: Iterable) -> list[tuple]:
        flat = tuple(values)
        return [flat[start:end] for start, end in itertools.pairwise(plain(lists.offsets))]

    ids, confidences, offsets, forms = cells.values.flatten()
    nested = (tuples(lists, plain(lists.values)) for lists in (offsets, forms))
    return tuples(cells, map(Entity, plain(ids), plain(confidences), *nested))
