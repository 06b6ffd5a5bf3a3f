"""Reads a folder or a zip in MIND's format."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from nnr_jax.data.behaviors import parse_behaviors
from nnr_jax.data.cache import cached
from nnr_jax.data.folder import Folder
from nnr_jax.data.location import Location, enter, fingerprint, folder_with
from nnr_jax.data.news import parse_news
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import Impressions
from nnr_jax.data.tsv import line_error
from nnr_jax.errors import InputError

NEWS, BEHAVIORS = "news.tsv", "behaviors.tsv"
ENTITY_VECTORS, CONTEXT_VECTORS = "entity_embedding.vec", "context_embedding.vec"
SYNTHETIC_MARKER = "SYNTHETIC.txt"


def open_folder(path: Path) -> Location:
    root = folder_with(BEHAVIORS, enter(path))
    for name in (BEHAVIORS, NEWS):
        if not (root / name).is_file():
            raise InputError(f"{path} is not a MIND folder: it has no {name}")
    return root


def fingerprints(path: Path) -> dict[str, str]:
    root = open_folder(path)
    files = (root / name for name in (NEWS, BEHAVIORS, ENTITY_VECTORS, CONTEXT_VECTORS))
    return {file.name: fingerprint(file) for file in files if file.is_file()}


def read_folder(
    path: Path, history_length: int, *, drop_missing: bool = False, need_labels: bool = True
) -> Folder:
    root = open_folder(path)
    news = cached([root / NEWS], "news", lambda: parse_news(root / NEWS))
    settings = (history_length, drop_missing)
    table = cached(
        [root / NEWS, root / BEHAVIORS],
        settings,
        lambda: parse_behaviors(root / BEHAVIORS, news["id"].combine_chunks(), *settings),
    )
    columns: dict[str, pa.Array] = {name: table[name].chunk(0) for name in table.column_names}
    unlabelled = np.flatnonzero(~table["labelled"].to_numpy())
    if need_labels and len(unlabelled):
        raise line_error(
            root / BEHAVIORS,
            columns["line"][unlabelled[0]].as_py(),
            f"no labels ({len(unlabelled):,} of {len(table):,} impressions have none); "
            "only `nnr-jax predict` takes such a log",
        )
    impressions = Impressions(
        ids=columns["id"],
        users=columns["user"],
        lines=columns["line"].to_numpy(),
        times=columns["time"].to_numpy(),
        history=Ragged.from_arrow(columns["history"]),
        full_history_lengths=columns["history_length"].to_numpy(),
        candidates=Ragged.from_arrow(columns["candidates"]),
        labels=Ragged.from_arrow(columns["labels"]),
    )
    return Folder(
        roots=(root,),
        news=news.to_pandas(),
        impressions=impressions,
        synthetic=(root / SYNTHETIC_MARKER).is_file(),
        dropped_clicks=int(columns["dropped_clicks"].to_numpy().sum()),
        dropped_candidates=int(columns["dropped_candidates"].to_numpy().sum()),
    )
