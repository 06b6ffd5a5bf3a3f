"""A split of EB-NeRD: its behaviours and histories, and the articles of its bundle."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nnr_jax.data.location import Location
from nnr_jax.data.readers.blocks import Block, as_series, is_list, is_missing
from nnr_jax.data.readers.entities import mentions
from nnr_jax.data.readers.parquet import read_parquet
from nnr_jax.data.readers.protocol import Files, Reader, Table
from nnr_jax.errors import InputError

# Each file's columns, and their standard names.
ARTICLES = {
    "article_id": "id",
    "title": "title",
    "subtitle": "abstract",
    "category_str": "category",
}
# These keep their names. The totals of views and reading time are left out, since they look ahead.
MORE_ABOUT_ARTICLES = (
    "subcategory",
    "url",
    "ner_clusters",
    "published_time",
    "premium",
    "sentiment_score",
)
BEHAVIORS = {
    "impression_id": "impression",
    "user_id": "user",
    "impression_time": "time",
    "article_ids_inview": "candidates",
    "article_ids_clicked": "clicked_ids",
}
# What is known of a visit before its click. Reading times and scrolling are not.
CONTEXT = ("device_type", "is_sso_user", "is_subscriber", "gender", "age", "postcode")
HISTORY = {"user_id": "user", "article_id_fixed": "history", "impression_time_fixed": "times"}
LISTS = (
    "article_ids_inview",
    "article_ids_clicked",
    "article_id_fixed",
    "impression_time_fixed",
    "ner_clusters",
)


class EbnerdReader(Reader):
    """Reads a folder with `behaviors.parquet` and `history.parquet`."""

    submission_name = "predictions.txt"

    def files(self, folder: Location) -> Files:
        # A bundle keeps one file of articles above its splits.
        own, above = folder / "articles.parquet", _parent(folder) / "articles.parquet"
        is_split = (folder / "behaviors.parquet").is_file()
        return {
            "articles": above if is_split and above.is_file() and not own.is_file() else own,
            "impressions": folder / "behaviors.parquet",
            "histories": folder / "history.parquet",
        }

    def articles(self, files: Files) -> Iterator[Block]:
        names = ARTICLES | {name: name for name in MORE_ABOUT_ARTICLES}
        for block in _read(files["articles"], names, required=("article_id", "title")):
            columns = dict(block.columns)
            if "subcategory" in columns:
                columns["subcategory"] = as_series(columns["subcategory"]).map(_first)
            if "ner_clusters" in columns:
                named = columns.pop("ner_clusters").to_pylist()
                for text in {"title", "abstract"} & set(columns):
                    cells = map(_spelled_out, named, columns[text].to_pylist())
                    columns[f"{text}_entities"] = pd.Series(list(cells), dtype=object)
            yield block.with_columns(columns)

    def impressions(self, files: Files) -> Iterator[Block]:
        names = BEHAVIORS | {name: name for name in CONTEXT} | {"article_id": "on_article_page"}
        for block in _read(files["impressions"], names, required=tuple(BEHAVIORS)[:-1]):
            columns = dict(block.columns)
            if "on_article_page" in columns:  # The front page has no id.
                columns["on_article_page"] = pa.array(~is_missing(columns["on_article_page"]))
            yield block.with_columns(columns)

    def histories(self, files: Files) -> Table:
        return _read(files["histories"], HISTORY, required=tuple(HISTORY))


def _read(path: Location, names: Mapping[str, str], required: tuple[str, ...]) -> Iterator[Block]:
    for block in read_parquet(path, names):
        block.require(required)
        block.require_filled([name for name in required if name not in (*LISTS, "title")])
        columns = dict(block.columns)
        for name in [name for name in LISTS if name in columns]:
            if not is_list(columns[name].type):
                raise InputError(f"{path}: {name} must hold lists, not {columns[name].type}")
            if name in required and columns[name].null_count:
                columns[name] = columns[name].fill_null(pa.scalar([], columns[name].type))
        yield block.with_columns(columns).renamed(names)


def _parent(folder: Any) -> Location:
    return folder.parent


def _first(cell: np.ndarray | None) -> str:
    return "" if cell is None else "".join(map(str, np.atleast_1d(cell)[:1]))


def _spelled_out(names: list[str] | None, text: str | None) -> list[str]:
    """Those of an article's named entities that one of its texts mentions."""
    return [name for name in dict.fromkeys(names or ()) if mentions(name, text or "")]
