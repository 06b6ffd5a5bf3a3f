"""Tells MIND's files from EB-NeRD's."""

from pathlib import Path
from types import ModuleType

from nnr_jax.data import ebnerd, mind
from nnr_jax.data.folder import Folder
from nnr_jax.data.location import enter, folder_with
from nnr_jax.data.tables import EBNERD, MIND


def fingerprints(path: Path) -> dict[str, str]:
    return _reader(path).fingerprints(path)


def read_folder(
    path: Path, history_length: int, *, drop_missing: bool = False, need_labels: bool = True
) -> Folder:
    return _reader(path).read_folder(
        path, history_length, drop_missing=drop_missing, need_labels=need_labels
    )


def read_articles(path: Path) -> Folder:
    """A folder without its log, which need not be there."""
    return _reader(path).read_articles(path)


def _reader(path: Path) -> ModuleType:
    root = enter(path)
    if (folder_with(MIND.log, root) / MIND.log).is_file() or (root / MIND.articles).is_file():
        return mind
    return ebnerd if ebnerd.splits_in(root) or (root / EBNERD.articles).is_file() else mind
