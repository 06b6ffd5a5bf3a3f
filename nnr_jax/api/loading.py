"""Data for any number of runs, from files or from frames."""

import os
from typing import TypeAlias

import pandas as pd
from ml_collections import ConfigDict

from nnr_jax.config.loading import is_study, load_config
from nnr_jax.config.resolving import reading_of, resolve
from nnr_jax.data.frames import Frames
from nnr_jax.data.loaded import Data, Reading
from nnr_jax.data.sources import PLACES, existing
from nnr_jax.display import Display
from nnr_jax.errors import InputError

ConfigLike: TypeAlias = ConfigDict | str | os.PathLike


def load_data(config: ConfigLike = "nrms", *, quiet: bool = False, **settings: object) -> Data:
    """The data that a config names. Keywords set keys of its `data` section, as in `train=DIR`."""
    given = load_config(config)
    changes = {f"data.{key}": value for key, value in settings.items()}
    resolved = resolve(load_config(given.base if is_study(given) else given, changes))
    data = Data.find(resolved.data)
    data.splits(reading_of(resolved), Display(quiet).note)
    return data


def from_frames(
    articles: pd.DataFrame,
    impressions: pd.DataFrame,
    *,
    valid: pd.DataFrame | None = None,
    test: pd.DataFrame | None = None,
    word_vectors: str | os.PathLike | None = None,
    drop_missing: bool = False,
    quiet: bool = False,
) -> Data:
    """`articles` has `id` and `title`. A log has `user`, `time`, `article` and `clicked`.

    Without a `history` column, histories are each user's strictly earlier clicks. docs/data.md
    gives the other columns.
    """
    logs = {"train": impressions, "valid": valid, "test": test}
    logs = {name: log for name, log in logs.items() if log is not None}
    if not all(isinstance(frame, pd.DataFrame) for frame in (articles, *logs.values())):
        raise InputError("from_frames takes pandas frames; for files, use load_data")
    vectors = existing("word_vectors", word_vectors) if word_vectors else None
    defaults = load_config("nrms").data
    places = dict.fromkeys(PLACES) | {"dataset": defaults.dataset}
    places["word_vectors"] = str(vectors) if vectors else None
    data = Data(Frames.of(articles, logs, vectors), places)
    data.splits(Reading(defaults.history_length, drop_missing), Display(quiet).note)
    return data


def resolve_with(config: ConfigLike, data: Data | None) -> tuple[ConfigDict, Data]:
    """Data that is given takes the place of the config's."""
    resolved = resolve(load_config(config))
    data = data or Data.find(resolved.data)
    data.describe_in(resolved.data)
    return resolved, data
