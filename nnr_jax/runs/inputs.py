"""Brings a config and its data together."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nnr_jax import notes
from nnr_jax.data.data import Data
from nnr_jax.data.location import existing, fingerprint, on_disk
from nnr_jax.errors import InputError
from nnr_jax.runs.config.loading import ConfigLike, is_study, load_config
from nnr_jax.runs.config.resolving import resolve
from nnr_jax.runs.config.settings import FINGERPRINT_OF, Settings
from nnr_jax.runs.experiment import Experiment, parse_options
from nnr_jax.runs.starting import SourceRun
from nnr_jax.runs.workdir import Workdir
from nnr_jax.training.callbacks.events import EventHandler


def load_data(config: ConfigLike = "nrms", *, quiet: bool = False, **settings: Any) -> Data:
    """Reads the data that a config names, once for any number of runs.

    Args:
        config: A run's or a study's config, its shipped name, or its file.
        quiet: Whether to hide the notes about the data.
        **settings: Keys of the config's `data` section, as in `train=DIR, test=DIR`.
    """
    given = load_config(config)
    changes = {f"data.{key}": value for key, value in settings.items()}
    with notes.showing(not quiet):
        resolved = resolve(load_config(given.base if is_study(given) else given, changes))
        data = Data.find(resolved.section("data"))
        data.logs(parse_options(resolved))
    return data


def resolve_with_data(config: ConfigLike, data: Data | None) -> tuple[Settings, Data]:
    """A config's settings and its data. Data that is given takes the place of the config's."""
    settings = resolve(config)
    data = data or Data.find(settings.section("data"))
    note_unused(settings.asked_in_vain)
    return describing(settings, data), data


def describing(settings: Settings, data: Data) -> Settings:
    """The settings, saying where this data is and whether unknown articles are dropped from it."""
    if not isinstance(data, Data):
        raise InputError("`data` must come from load_data or from_frames")
    settings = settings.changed(_other_sources(settings))
    places = {f"data.{key}": value for key, value in data.places.items()}
    if not data.from_frames and all(settings[key] == value for key, value in places.items()):
        return settings
    return settings.changed(
        places | {"data.drop_missing": settings["data.drop_missing"] or data.drops_missing}
    )


def _other_sources(settings: Settings) -> dict[str, str | None]:
    """Where the article vectors and the run to start from are, and what they hold."""
    found: dict = {FINGERPRINT_OF[key]: None for key in ("data.article_vectors", "train.init_from")}
    if vectors := settings.in_effect.get(key := "data.article_vectors"):
        path = existing(key, vectors)
        found |= {key: str(path), FINGERPRINT_OF[key]: fingerprint(path)}
    if run := settings[key := "train.init_from"]:
        found |= {key: str(Workdir(run).path), FINGERPRINT_OF[key]: SourceRun(run).fingerprint}
    return found


def callbacks_of(config: ConfigDict, given: Iterable[EventHandler]) -> list[EventHandler]:
    """A run config's `train.callbacks`, and then those that are given."""
    if callable(given):
        raise InputError("give the callbacks as a list, as in callbacks=[f]")
    callbacks = [*(config.train.callbacks or ()), *given]
    if wrong := [callback for callback in callbacks if not callable(callback)]:
        raise InputError(f"a callback cannot be {wrong[0]!r}; it must be a function")
    return callbacks


def note_unused(keys: list[str], models: str = "this model") -> None:
    if keys:
        notes.note(f"not used by {models}: {', '.join(keys)}")


def require_word_vectors(settings: Settings, data: Data) -> None:
    """Keeps the paper's setting from starting with random words, unless that was asked for."""
    if data.lacks_glove and "data.word_vectors" not in settings.unused:
        raise InputError(
            "the paper's models start from GloVe: run `nnr-jax download glove`, or set "
            "data.word_vectors to a file, or to None for random words"
        )


def input_files(experiment: Experiment, data: Data | None) -> list[Path]:
    """The files of the data, of any article vectors and of any language model."""
    model = experiment.titles.files.folder.rglob("*") if experiment.titles else ()
    vectors = [on_disk(Path(file))] if (file := experiment.fields.article_vectors) else []
    logs = data.input_files() if data else []
    return [*logs, *vectors, *(path for path in model if path.is_file())]
