"""Reads a split of EB-NeRD: its behaviours and histories, and the articles of its bundle."""

import dataclasses
from pathlib import Path
from typing import Any

from nnr_jax.data.cache import cached
from nnr_jax.data.ebnerd.articles import parse_articles
from nnr_jax.data.ebnerd.logs import parse_log
from nnr_jax.data.folder import Folder, assemble
from nnr_jax.data.location import Location, enter, fingerprint
from nnr_jax.data.tables import EBNERD, Impressions
from nnr_jax.errors import InputError

HISTORY = "history.parquet"
# The test set's zip has its split this far down.
DEEPEST = 2


def splits_in(root: Location, depth: int = DEEPEST) -> list[Location]:
    if (root / EBNERD.log).is_file():
        return [root]
    children = [child for child in root.iterdir() if child.is_dir()] if depth else []
    return [split for child in children for split in splits_in(child, depth - 1)]


def fingerprints(path: Path) -> dict[str, str]:
    return {file.name: fingerprint(file) for file in _files(path)}


def read_folder(
    path: Path, history_length: int, *, drop_missing: bool = False, need_labels: bool = True
) -> Folder:
    files = catalogue, log, history = _files(path)
    articles, columns = parse_articles(catalogue)
    settings, ids = (history_length, drop_missing), articles["id"].combine_chunks()
    table = cached(files, settings, lambda: parse_log(log, history, ids, *settings))
    folder = assemble(_above(log), articles, table, files=EBNERD, need_labels=need_labels)
    return dataclasses.replace(folder, columns=columns)


def read_articles(path: Path) -> Folder:
    root = enter(path)
    file = root / EBNERD.articles
    articles, columns = parse_articles(file if file.is_file() else _files(path)[0])
    return Folder((root,), articles.to_pandas(), Impressions.empty(), columns=columns, files=EBNERD)


def _files(path: Path) -> tuple[Location, Location, Location]:
    if not (splits := splits_in(enter(path))):
        raise InputError(f"{path} is not an EB-NeRD split: it has no {EBNERD.log}")
    split, *others = splits
    if others:
        names = ", ".join(sorted(it.name for it in splits))
        raise InputError(
            f"{path} holds several logs ({names}); give one, as in {min(map(str, splits))}"
        )
    found = [
        it / EBNERD.articles for it in (split, _above(split)) if (it / EBNERD.articles).is_file()
    ]
    if not found:
        raise InputError(f"{split} has no {EBNERD.articles}, nor has the folder above it")
    if not (split / HISTORY).is_file():
        raise InputError(f"{split} is not an EB-NeRD split: it has no {HISTORY}")
    return found[0], split / EBNERD.log, split / HISTORY


def _above(place: Any) -> Location:
    return place.parent
