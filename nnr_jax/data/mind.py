"""Reads a folder or a zip in MIND's format."""

import dataclasses
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from nnr_jax.data import behaviors, news
from nnr_jax.data.behaviors import parse_behaviors
from nnr_jax.data.cache import cached
from nnr_jax.data.columns import numeric_columns
from nnr_jax.data.folder import Folder, assemble
from nnr_jax.data.location import Location, enter, fingerprint, folder_with
from nnr_jax.data.news import parse_news
from nnr_jax.data.tables import MIND, Impressions
from nnr_jax.data.tsv import read_blocks
from nnr_jax.errors import InputError

NEWS, BEHAVIORS = MIND.articles, MIND.log
ENTITY_VECTORS, CONTEXT_VECTORS = "entity_embedding.vec", "context_embedding.vec"
COLUMNS = "columns.parquet"
SYNTHETIC_MARKER = "SYNTHETIC.txt"


def open_folder(path: Path) -> Location:
    root = folder_with(BEHAVIORS, enter(path))
    for name in (BEHAVIORS, NEWS):
        if not (root / name).is_file():
            raise InputError(f"{path} is not a MIND folder: it has no {name}")
    return root


def fingerprints(path: Path) -> dict[str, str]:
    root = open_folder(path)
    files = (root / name for name in (NEWS, BEHAVIORS, ENTITY_VECTORS, CONTEXT_VECTORS, COLUMNS))
    return {file.name: fingerprint(file) for file in files if file.is_file()}


def read_folder(
    path: Path, history_length: int, *, drop_missing: bool = False, need_labels: bool = True
) -> Folder:
    root = open_folder(path)
    articles = _parsed_news(root)
    settings, ids = (history_length, drop_missing), articles["id"].combine_chunks()
    table = cached(
        [root / NEWS, root / BEHAVIORS],
        settings,
        lambda: parse_behaviors(read_blocks(root / BEHAVIORS, behaviors.LAYOUT), ids, *settings),
    )
    folder = assemble(root, articles, table, need_labels=need_labels)
    return dataclasses.replace(
        folder,
        synthetic=(root / SYNTHETIC_MARKER).is_file(),
        columns=_read_columns(root / COLUMNS, folder.news["id"]),
    )


def read_articles(path: Path) -> Folder:
    """A folder without its log, which need not be there."""
    root = folder_with(NEWS, enter(path))
    if not (root / NEWS).is_file():
        raise InputError(f"{path} is not a MIND folder: it has no {NEWS}")
    table = _parsed_news(root).to_pandas()
    return Folder(
        (root,), table, Impressions.empty(), columns=_read_columns(root / COLUMNS, table["id"])
    )


def _parsed_news(root: Location) -> pa.Table:
    return cached([root / NEWS], "news", lambda: parse_news(read_blocks(root / NEWS, news.LAYOUT)))


def _read_columns(path: Location, ids: pd.Series) -> dict[str, np.ndarray]:
    if not path.is_file():
        return {}
    try:
        return numeric_columns(pd.read_parquet(io.BytesIO(path.read_bytes())), ids)
    except (pa.ArrowException, KeyError) as error:
        raise InputError(f"{path} must be a Parquet file with a column 'id' ({error})") from None
