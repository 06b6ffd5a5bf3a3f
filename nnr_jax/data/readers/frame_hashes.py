"""Hashes of the content of frames.

Stored runs are recognised by them, so what goes into them must not change: the texts that MIND's
files would hold for the same data.
"""

import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.log import Log
from nnr_jax.data.readers.articles import ENTITY_COLUMNS, TEXT_COLUMNS
from nnr_jax.data.readers.blocks import Block, as_series, is_missing, list_lengths
from nnr_jax.data.readers.candidates import parse_labels
from nnr_jax.data.readers.names import ARTICLE_NAMES, with_standard_names
from nnr_jax.data.text import as_text

Parts = Mapping[str, list[np.ndarray]]


def hash_articles(block: Block, catalogue: Log) -> str:
    """The hash of a frame of articles, given the log that it was parsed into."""
    block = with_standard_names(block, ARTICLE_NAMES)
    firsts = np.flatnonzero(~block.ids("id").to_pandas().duplicated())
    parts = {name: [catalogue.articles[name].to_numpy(object)] for name in TEXT_COLUMNS}
    for name in ENTITY_COLUMNS:
        given = (
            as_series(block.columns[name]).take(firsts)
            if name in block.columns
            else [""] * len(firsts)
        )
        cells = map(_entity_text, given, catalogue.articles[name])
        parts[name] = [np.array(list(cells), object)]
    return _digest(parts | {name: [values.ravel()] for name, values in catalogue.columns.items()})


def hash_impressions(block: Block) -> str:
    """The hash of a log with a row for each impression, whose lists are Arrow's."""
    columns = block.columns
    ids = columns.get("impression", pd.Series(1 + np.arange(len(block))))
    parts = {
        "id": [_objects(as_text(ids))],
        "user": [_objects(as_text(columns["user"]))],
        "time": [_objects(as_text(columns["time"]))],
        "history": _list_parts(columns.get("history", pa.nulls(len(block), pa.list_(pa.string())))),
        "candidates": _list_parts(columns["candidates"]),
    }
    if "labels" in columns and not is_missing(columns["labels"]).all():
        clicked = parse_labels(columns["labels"].flatten()).to_numpy(bool, na_value=False)
        if len(clicked) == len(words := columns["candidates"].flatten()):
            labelled = pc.binary_join_element_wise(words, pc.if_else(clicked, "1", "0"), "-")
            parts["candidates"][1] = _objects(labelled)
    elif "clicked_ids" in columns:
        parts["clicked_ids"] = _list_parts(columns["clicked_ids"])
    return _digest(parts)


def _entity_text(cell: object, entities: tuple) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if pd.api.types.is_scalar(cell):
        return ""
    return repr(list(entities))


def _list_parts(lists: pa.Array) -> list[np.ndarray]:
    return [np.append(0, list_lengths(lists).cumsum()), _objects(lists.flatten())]


def _objects(text: pa.Array) -> np.ndarray:
    return text.to_numpy(zero_copy_only=False)


def _digest(parts: Parts) -> str:
    digest = hashlib.sha256()
    for name, arrays in parts.items():
        for array in arrays:
            digest.update(name.encode())
            digest.update(pd.util.hash_array(array).tobytes())
    return digest.hexdigest()
