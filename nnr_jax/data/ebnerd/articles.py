"""Parses `articles.parquet`."""

import json
import re

import numpy as np
import pyarrow as pa

from nnr_jax.data import frames
from nnr_jax.data.ebnerd.parquet import read_blocks
from nnr_jax.data.location import Location

# The totals of views and reading time are left out, since they look ahead.
NUMERIC = ("published_time", "premium", "sentiment_score")


def parse_articles(path: Location) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """In MIND's columns. The subtitle is the abstract, and the first subcategory counts."""
    optional = ("subtitle", "category_str", "subcategory", "url", "ner_clusters", *NUMERIC)
    blocks = read_blocks(path, ("article_id", "title"), optional, may_be_null=("title",))
    frame = pa.concat_tables(pa.table(it.columns) for it in blocks).to_pandas()
    names = {"article_id": "id", "subtitle": "abstract", "category_str": "category"}
    frame = frame.rename(columns=names)
    if "subcategory" in frame:
        frame["subcategory"] = [_first(cell) for cell in frame["subcategory"]]
    for text in {"title", "abstract"} & set(frame) if "ner_clusters" in frame else ():
        cells = zip(frame[text].fillna(""), frame["ner_clusters"], strict=True)
        frame[f"{text}_entities"] = [_mentions(*cell) for cell in cells]
    table = frames.parse_articles(frame, path)
    return table, frames.article_columns(frame.filter(["id", *NUMERIC]), table)


def _first(cell: np.ndarray | None) -> str:
    return "" if cell is None else "".join(map(str, np.atleast_1d(cell)[:1]))


def _mentions(text: str, names: np.ndarray | None) -> str:
    """The article's named entities that this text spells out as whole words, in MIND's JSON."""
    found = []
    # The plain test first, since compiling a pattern for each name would take most of the time.
    for name in [it for it in dict.fromkeys(() if names is None else names) if it and it in text]:
        if starts := [it.start() for it in re.finditer(rf"(?<!\w){re.escape(name)}(?!\w)", text)]:
            entity = {"WikidataId": name, "Confidence": 1, "SurfaceForms": [name]}
            found.append(entity | {"OccurrenceOffsets": starts})
    return json.dumps(found)
