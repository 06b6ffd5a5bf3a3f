"""Checks the table of articles that a reader yields."""

import contextlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.columns import numeric_columns
from nnr_jax.data.log import Log
from nnr_jax.data.origin import Origin
from nnr_jax.data.readers.blocks import Block, Column, as_series, concatenate
from nnr_jax.data.readers.entities import (
    entities_from_arrow,
    entities_to_arrow,
    parse_entities,
    without_garbage_collection,
)
from nnr_jax.data.readers.names import ARTICLE_NAMES, with_standard_names
from nnr_jax.data.tables import Impressions
from nnr_jax.data.text import Entity, as_text
from nnr_jax.errors import InputError

TEXT_COLUMNS = ("id", "category", "subcategory", "title", "abstract", "url")
# Each column of entities, and the text that it describes.
ENTITY_COLUMNS = {"title_entities": "title", "abstract_entities": "abstract"}


@without_garbage_collection()
def parse_articles(blocks: Iterable[Block], origin: Origin) -> pa.Table:
    """A row for each distinct article: its texts, its entities and then its numeric columns."""
    if not (parts := list(blocks)):
        raise InputError(f"{origin} is empty")
    block = with_standard_names(concatenate(parts), ARTICLE_NAMES)
    block.require(["id", "title"])
    block.require_ids("id")
    texts = {name: _texts(block, name) for name in TEXT_COLUMNS}
    entities = {name: _entities(block, name, texts[text]) for name, text in ENTITY_COLUMNS.items()}
    table = pa.table(texts | entities)
    others = {
        name: _numbers(cells, block.origin)
        for name, cells in block.columns.items()
        if name not in ARTICLE_NAMES
    }
    rows = _distinct_rows(block, table)
    table = table.take(rows)
    for name, values in numeric_columns(pd.DataFrame(others).iloc[rows if others else []]).items():
        vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        table = table.append_column(name, vectors)
    return table


@without_garbage_collection()
def catalogue_of(table: pa.Table, origin: Origin) -> Log:
    """What `parse_articles` gave, as a log without impressions."""
    articles = table.select(TEXT_COLUMNS).to_pandas()
    for name in ENTITY_COLUMNS:
        articles[name] = pd.Series(entities_from_arrow(table[name].combine_chunks()), dtype=object)
    columns = {
        name: table[name].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        for name in table.column_names
        if name not in ARTICLE_NAMES
    }
    return Log(articles, Impressions.empty(), columns, (origin,))


def _texts(block: Block, name: str) -> pa.Array:
    if name == "id":
        return block.ids(name)
    if name not in block.columns:
        return pa.repeat("", len(block))
    try:
        text = as_text(block.columns[name])
    except pa.ArrowException:
        raise InputError(f"{block.origin}: {name} must hold text") from None
    # Entities count their offsets from the start of the title and the abstract as they are.
    return text if name in ENTITY_COLUMNS.values() else pc.utf8_trim_whitespace(text)


def _entities(block: Block, name: str, texts: pa.Array) -> pa.Array:
    if name not in block.columns:
        return entities_to_arrow([()] * len(block))
    parsed: list[tuple[Entity, ...]] = []
    cells = as_series(block.columns[name]).tolist()
    try:
        for cell, text in zip(cells, texts.to_numpy(zero_copy_only=False), strict=True):
            parsed.append(parse_entities(cell, text))
    except KeyError as key:
        raise block.error(len(parsed), f"an entity in {name} has no {key}") from None
    except (ValueError, TypeError, SyntaxError, RecursionError, OverflowError) as error:
        fault = "broken JSON" if isinstance(cells[len(parsed)], str) else "unreadable entities"
        raise block.error(len(parsed), f"{fault} in {name} ({error})") from None
    try:
        return entities_to_arrow(parsed)
    except (OverflowError, UnicodeError) as error:
        raise InputError(
            f"{block.origin}: {name} has an impossible offset or text ({error})"
        ) from None


def _numbers(cells: Column, origin: Origin) -> pd.Series:
    """A further column. A text file has no types, so its cells are numbers if they all can be."""
    if origin.unit == "line":
        with contextlib.suppress(ValueError):
            return pd.to_numeric(as_series(cells))
    return as_series(cells)


def _distinct_rows(block: Block, table: pa.Table) -> np.ndarray:
    """The first row of each id. A later row with that id must be the same article."""
    numbers = table["id"].combine_chunks().dictionary_encode().indices.to_numpy()
    _, firsts = np.unique(numbers, return_index=True)
    repeats = np.setdiff1d(np.arange(len(numbers)), firsts)
    originals = firsts[numbers[repeats]]
    if not table.take(repeats).equals(table.take(originals)):
        for row, first in zip(repeats, originals, strict=True):
            if not table.slice(row, 1).equals(table.slice(first, 1)):
                there = f"{block.origin.unit} {block.lines[first]}"
                raise block.error(row, f"{table['id'][row]} is a different article on {there}")
    return firsts
