"""Logs given as pandas frames. They pass through the same parsers as MIND's files."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nnr_jax.data import news
from nnr_jax.data.behaviors import parse_behaviors
from nnr_jax.data.columns import numeric_columns
from nnr_jax.data.folder import Folder, assemble
from nnr_jax.data.histories import with_earlier_clicks
from nnr_jax.data.location import Frame, Origin, fingerprint
from nnr_jax.data.tsv import Block, line_error
from nnr_jax.errors import InputError

ARTICLES = Frame("articles")
LISTS = pa.list_(pa.string())


@dataclasses.dataclass(frozen=True)
class Frames:
    """A copy of the frames' content, so that later edits to them change nothing."""

    articles: pa.Table
    columns: dict[str, np.ndarray]
    logs: dict[str, Block]
    builds_histories: bool
    word_vectors: Path | None

    @classmethod
    def of(
        cls, articles: pd.DataFrame, logs: Mapping[str, pd.DataFrame], word_vectors: Path | None
    ) -> "Frames":
        table = parse_articles(articles)
        blocks = {name: _impressions(Frame(name), log) for name, log in logs.items()}
        given = {"history" in log for log in logs.values()}
        if len(given) > 1:
            raise InputError("either every impressions frame has a 'history' column, or none")
        return cls(table, article_columns(articles, table), blocks, not any(given), word_vectors)

    def read(self, history_length: int, drop_missing: bool) -> dict[str, list[Folder]]:
        ids, folders = self.articles["id"].combine_chunks(), []
        for block in self.logs.values():
            table = parse_behaviors(
                [block], ids, history_length, drop_missing, str(ARTICLES)
            ).combine_chunks()
            folder = assemble(block.path, self.articles, table, need_labels=True)
            folders.append(dataclasses.replace(folder, columns=self.columns))
        if self.builds_histories:
            folders = with_earlier_clicks(folders, history_length)
        return {name: [folder] for name, folder in zip(self.logs, folders, strict=True)}

    def fingerprints(self) -> dict[str, Any]:
        numbers = {name: pa.array(values.ravel()) for name, values in self.columns.items()}
        articles = _digest(
            dict(zip(self.articles.column_names, self.articles, strict=True)) | numbers
        )
        prints: dict[str, Any] = {
            name: [{"articles": articles, "impressions": _digest(block.columns)}]
            for name, block in self.logs.items()
        }
        if self.word_vectors:
            prints["word_vectors"] = fingerprint(self.word_vectors)
        return prints


def parse_articles(articles: pd.DataFrame, origin: Origin = ARTICLES) -> pa.Table:
    _require(origin, articles, ["id"], ["title"])
    cells = articles.reindex(columns=list(news.LAYOUT.columns))
    columns = {name: _text(column) for name, column in cells.items()}
    return news.parse_news([Block(origin, np.arange(len(articles)), columns)])


def article_columns(articles: pd.DataFrame, parsed: pa.Table) -> dict[str, np.ndarray]:
    others = articles.drop(columns=list(news.LAYOUT.columns), errors="ignore")
    return numeric_columns(
        others.assign(id=_text(articles["id"]).to_pylist()), parsed["id"].to_pandas()
    )


def _impressions(origin: Frame, log: pd.DataFrame) -> Block:
    """From a row per shown article, or a row per impression with lists."""
    log = log.reset_index(drop=True)
    if "candidates" in log:
        _require(origin, log, ["user", "time", "candidates"])
        shown = _lists(log["candidates"])
        if "labels" in log:
            shown = _with_labels(origin, shown, log["labels"])
    else:
        _require(origin, log, ["user", "time", "article", "clicked"])
        # Without ids, what a user saw at one time is one impression.
        keys = [key for key in ("impression", "user", "time") if key in log]
        number = log.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
        order = np.argsort(number, kind="stable")
        words = _labelled(origin, _text(log["article"]), log["clicked"], log.index).take(order)
        offsets = np.cumsum([0, *np.bincount(number)])
        shown, log = pa.ListArray.from_arrays(offsets, words), log.iloc[order[offsets[:-1]]]
    if pd.api.types.is_numeric_dtype(log["time"]):
        raise InputError(f"{origin}: 'time' holds bare numbers; convert it with pandas.to_datetime")
    columns = {
        "id": _text(
            log["impression"] if "impression" in log else pd.Series(1 + np.arange(len(log)))
        ),
        "user": _text(log["user"]),
        "time": _text(log["time"]),
        "history": _lists(log["history"]) if "history" in log else pa.nulls(len(log), LISTS),
        "candidates": shown,
    }
    return Block(origin, log.index.to_numpy(), columns)


def _require(
    origin: Origin, frame: pd.DataFrame, filled: Sequence[str], present: Sequence[str] = ()
) -> None:
    if missing := [name for name in (*filled, *present) if name not in frame]:
        has = ", ".join(map(str, frame.columns))
        raise InputError(f"{origin} needs the columns {', '.join(missing)}; it has: {has}")
    if frame.empty:
        raise InputError(f"{origin} is empty")
    for name in filled:
        for row in np.flatnonzero(frame[name].isna())[:1]:
            raise line_error(origin, row, f"no {name}")


def _text(cells: pd.Series) -> pa.Array:
    # pandas turns whole-number ids into floats as soon as one is missing.
    cells = cells.infer_objects()
    if pd.api.types.is_float_dtype(cells) and (cells.dropna() % 1 == 0).all():
        cells = cells.astype("Int64")
    text = cells.astype("string").fillna("").to_numpy(object)
    return pa.array(text, pa.string())


def _lists(cells: pd.Series) -> pa.ListArray:
    """A cell is a list, or ids with spaces between them."""
    rows = [
        cell.split() if isinstance(cell, str) else np.atleast_1d(cell) for cell in cells.dropna()
    ]
    lengths = np.zeros(len(cells), int)
    lengths[cells.notna()] = list(map(len, rows))
    words = _text(pd.Series([word for row in rows for word in row], dtype=object))
    return pa.ListArray.from_arrays(np.cumsum([0, *lengths]), words)


def _with_labels(origin: Frame, shown: pa.ListArray, cells: pd.Series) -> pa.ListArray:
    labels = _lists(cells)
    for row in np.flatnonzero(labels.offsets.to_numpy() != shown.offsets.to_numpy())[:1]:
        raise line_error(origin, row - 1, "there must be one label for each candidate")
    owners = shown.value_parent_indices().to_numpy()
    words = _labelled(origin, shown.values, labels.values.to_pandas(), owners)
    return pa.ListArray.from_arrays(shown.offsets, words)


def _labelled(origin: Frame, ids: pa.Array, labels: pd.Series, rows: Sequence[int]) -> pa.Array:
    """In MIND's form: N1-1 for a click and N2-0 for a non-click."""
    marks = _text(labels).to_pandas().replace({"True": "1", "False": "0"})
    for index in np.flatnonzero(~marks.isin(["0", "1"]))[:1]:
        raise line_error(origin, rows[index], f"the label {marks[index]!r} is not 0 or 1")
    return _text(ids.to_pandas() + "-" + marks)


def _digest(columns: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, column in columns.items():
        is_list = pa.types.is_list(column.type)
        for part in (column.offsets, column.values) if is_list else (column,):
            digest.update(name.encode())
            digest.update(pd.util.hash_array(part.to_numpy(zero_copy_only=False)).tobytes())
    return digest.hexdigest()
