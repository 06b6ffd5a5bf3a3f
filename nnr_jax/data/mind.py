"""Reads a folder in MIND's format."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import Impressions
from nnr_jax.data.tsv import Block, read_blocks
from nnr_jax.errors import InputError

NEWS, BEHAVIORS, ENTITY_VECTORS = "news.tsv", "behaviors.tsv", "entity_embedding.vec"
CONTEXT_VECTORS = "context_embedding.vec"
SYNTHETIC_MARKER = "SYNTHETIC.txt"
NEWS_COLUMNS = (
    *("id", "category", "subcategory", "title", "abstract"),
    *("url", "title_entities", "abstract_entities"),
)
BEHAVIOR_COLUMNS = ("id", "user", "time", "history", "candidates")
TIME_FORMAT = "%m/%d/%Y %I:%M:%S %p"


@dataclasses.dataclass(frozen=True)
class Folder:
    """A log whose articles are still text. `news` has MIND's columns and each row's `source`."""

    path: Path
    news: pd.DataFrame
    impressions: Impressions

    @property
    def synthetic(self) -> bool:
        return (self.path / SYNTHETIC_MARKER).exists()

    def select(self, chosen: np.ndarray) -> "Folder":
        """The impressions that the mask marks, with only the articles that they mention."""
        kept = self.impressions if chosen.all() else self.impressions.take(np.flatnonzero(chosen))
        mentioned = np.zeros(len(self.news), bool)
        mentioned[kept.history.values] = mentioned[kept.candidates.values] = True
        new_rows = np.cumsum(mentioned, dtype=np.int32) - 1
        kept = dataclasses.replace(
            kept,
            history=kept.history.with_values(new_rows[kept.history.values]),
            candidates=kept.candidates.with_values(new_rows[kept.candidates.values]),
        )
        return Folder(self.path, self.news[mentioned], kept)


def fingerprints(folder: Path) -> dict[str, str]:
    files = (folder / name for name in (NEWS, BEHAVIORS, ENTITY_VECTORS, CONTEXT_VECTORS))
    return {file.name: fingerprint(file) for file in files if file.exists()}


def fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_folder(path: Path, history_length: int) -> Folder:
    for name in (NEWS, BEHAVIORS):
        if not (path / name).is_file():
            raise InputError(f"{path} is not a MIND folder: it has no {name}")
    news = _read_news(path / NEWS)
    news_ids = pa.array(news["id"].tolist())
    blocks = [
        _parse_impressions(block, news_ids, history_length)
        for block in read_blocks(path / BEHAVIORS, BEHAVIOR_COLUMNS)
    ]
    if not blocks:
        raise InputError(f"{path / BEHAVIORS} is empty")
    return Folder(path, news, _concatenate(blocks))


def _read_news(path: Path) -> pd.DataFrame:
    frames = [
        pa.table(block.columns)
        .to_pandas()
        .assign(source=[f"{path}, line {n}" for n in block.lines])
        for block in read_blocks(path, NEWS_COLUMNS)
    ]
    if not frames:
        raise InputError(f"{path} is empty")
    news = pd.concat(frames, ignore_index=True).drop_duplicates(NEWS_COLUMNS)
    for row in news[news.duplicated("id")].itertuples():
        raise InputError(f"{row.source}: {row.id} is already the id of a different article")
    return news


def _parse_impressions(block: Block, news_ids: pa.Array, history_length: int) -> Impressions:
    def resolve(ids: pa.Array, lengths: np.ndarray) -> Ragged:
        found = pc.index_in(ids, news_ids).fill_null(-1).to_numpy()
        rows = Ragged.from_lengths(found, lengths)
        for missing in np.flatnonzero(found < 0)[:1]:
            raise block.error(rows.owners()[missing], f"{ids[missing]} is not in {NEWS}")
        return rows

    history = resolve(*_split_words(block.columns["history"]))
    shown, counts = _split_words(block.columns["candidates"])
    labels = Ragged.from_lengths(_ends_with(shown, "-1"), counts)
    for bad in np.flatnonzero(~(labels.values | _ends_with(shown, "-0")))[:1]:
        raise block.error(labels.owners()[bad], f"{shown[bad]} does not end in a label, -0 or -1")
    return Impressions(
        ids=block.columns["id"],
        users=block.columns["user"],
        times=_parse_times(block),
        history=history.last(history_length),
        full_history_lengths=history.lengths,
        candidates=resolve(pc.utf8_slice_codeunits(shown, 0, -2), counts),
        labels=labels,
    )


def _ends_with(words: pa.Array, suffix: str) -> np.ndarray:
    return pc.ends_with(words, suffix).to_numpy(zero_copy_only=False)


def _split_words(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All cells' words, and how many each cell has."""
    cells = pc.ascii_trim_whitespace(cells)
    lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(cells, ""), None, cells))
    return lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy()


def _parse_times(block: Block) -> np.ndarray:
    text = block.columns["time"]
    times = pd.to_datetime(text.to_pandas(), format=TIME_FORMAT, errors="coerce")
    for row in np.flatnonzero(times.isna())[:1]:
        raise block.error(row, f"the time '{text[row]}' is not like 11/9/2019 6:42:51 PM")
    return times.to_numpy("datetime64[s]")


def _concatenate(blocks: Sequence[Impressions]) -> Impressions:
    def join(parts: list) -> object:
        if isinstance(parts[0], Ragged):
            values, lengths = [part.values for part in parts], [part.lengths for part in parts]
            return Ragged.from_lengths(np.concatenate(values), np.concatenate(lengths))
        return pa.concat_arrays(parts) if isinstance(parts[0], pa.Array) else np.concatenate(parts)

    names = [field.name for field in dataclasses.fields(Impressions)]
    columns: dict = {name: join([getattr(block, name) for block in blocks]) for name in names}
    return Impressions(**columns)
