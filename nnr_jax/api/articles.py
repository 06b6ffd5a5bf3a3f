"""A catalogue of articles, in the vocabularies of a trained run."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from nnr_jax.config.resolving import fields_of, reading_of
from nnr_jax.data import formats, frames
from nnr_jax.data.dataset import load_further_log
from nnr_jax.data.encoding import Tokenized
from nnr_jax.data.folder import Folder, merge
from nnr_jax.data.loaded import Data
from nnr_jax.data.sources import existing
from nnr_jax.data.tables import Articles, Impressions
from nnr_jax.data.vectors import read_vectors
from nnr_jax.errors import InputError
from nnr_jax.trained import Trained

Source: TypeAlias = pd.DataFrame | str | os.PathLike | None


def catalogue_of(run: Trained, source: Source, data: Data | None) -> Folder:
    """From a frame, a folder, or else the run's own data."""
    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    if source is not None:
        return formats.read_articles(existing("articles", source))
    if data is None and "articles" in run.fingerprints["train"][0]:
        raise InputError("a workdir holds no articles; give them as `articles`")
    data = data or Data.find(run.config.data)
    merged = merge(list(data.splits(reading_of(run.config), lambda _: None).logs.values()))
    return subset(merged, np.flatnonzero(~merged.news["id"].duplicated(keep="last")))


def from_frame(articles: pd.DataFrame) -> Folder:
    table = frames.parse_articles(articles)
    columns = frames.article_columns(articles, table)
    return Folder((frames.ARTICLES,), table.to_pandas(), Impressions.empty(), columns=columns)


def from_titles(titles: Sequence[str]) -> Folder:
    if isinstance(titles, str):
        raise InputError(f"give titles as a list, as in [{titles!r}]")
    ids = [f"title {number}" for number in range(1, len(titles) + 1)]
    return from_frame(pd.DataFrame({"id": ids, "title": list(titles)}))


def subset(folder: Folder, rows: np.ndarray) -> Folder:
    columns = {name: values[rows] for name, values in folder.columns.items()}
    news = folder.news.iloc[rows].reset_index(drop=True)
    return dataclasses.replace(folder, news=news, impressions=Impressions.empty(), columns=columns)


class Encoder:
    """Looks each new word up in the run's vector file once."""

    def __init__(self, run: Trained) -> None:
        self._fields, self._vocabularies = fields_of(run.config), dict(run.vocabularies)
        words = self._vocabularies.get("words")
        self._file = run.own_vectors() if words else None
        self._looked_up = {*words.trained, *words.pretrained.tokens} if words else set()

    def encode(self, folder: Folder) -> Articles:
        if self._file and (new := self._words(folder) - self._looked_up):
            vectors = read_vectors(self._file, new)
            self._vocabularies["words"] = self._vocabularies["words"].with_vectors(vectors)
            self._looked_up |= new
        return load_further_log(
            folder, self._fields, self._vocabularies, None, lambda _: None
        ).articles

    def _words(self, folder: Folder) -> set[str]:
        return set(Tokenized(folder, self._fields.extract(folder.news)).tokens("words"))
