"""Data that is read once, however many runs use it."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnr_jax.data.dataset import Dataset, load_dataset
from nnr_jax.data.fields import Fields
from nnr_jax.data.folder import Folder
from nnr_jax.data.frames import Frames
from nnr_jax.data.sources import PLACES, Sources
from nnr_jax.data.split import Note, span, split
from nnr_jax.errors import InputError


class Reading(NamedTuple):
    """The settings that apply while a log is parsed."""

    history_length: int
    drop_missing: bool


class Splits(NamedTuple):
    """`with_history` counts the impressions as they were given, under each name."""

    logs: dict[str, Folder]
    with_history: dict[str, int]


class Data:
    """Logs and word vectors. Each way of reading and encoding them is worked out once."""

    def __init__(self, sources: Sources | Frames, places: Mapping[str, Any]) -> None:
        self.sources, self.places = sources, {key: places[key] for key in PLACES}
        # The metrics of the reference rankings, which every run of a study shares.
        self.references: dict[tuple, dict] = {}
        self._splits: dict[Reading, Splits] = {}
        self._datasets: dict[tuple[Reading, Fields], Dataset] = {}

    @classmethod
    def find(cls, settings: Mapping[str, Any]) -> "Data":
        """From a config's `data` section."""
        return cls(Sources.find(settings), settings)

    def describe_in(self, settings: Any) -> None:
        """Makes a config's `data` section say where this data is, and if ids had to be dropped."""
        if isinstance(self.sources, Frames) or any(settings[k] != self.places[k] for k in PLACES):
            settings.update(self.places)
            settings.drop_missing |= any(reading.drop_missing for reading in self._splits)

    @functools.cached_property
    def fingerprints(self) -> dict[str, Any]:
        return self.sources.fingerprints()

    def splits(self, reading: Reading, note: Note) -> Splits:
        if reading not in self._splits:
            self._require_unchanged()
            folders = self.sources.read(*reading)
            counts = {
                name: sum(int((it.impressions.history.lengths > 0).sum()) for it in parts)
                for name, parts in folders.items()
            }
            self._splits[reading] = Splits(split(folders, note), counts)
        return self._splits[reading]

    def dataset(self, reading: Reading, fields: Fields, note: Note) -> Dataset:
        if (reading, fields) not in self._datasets:
            self._require_unchanged()
            logs, vectors = self.splits(reading, note).logs, self.sources.word_vectors
            self._datasets[reading, fields] = load_dataset(logs, fields, vectors, note)
        return self._datasets[reading, fields]

    def _require_unchanged(self) -> None:
        first, is_files = self.fingerprints, isinstance(self.sources, Sources)
        if self._splits and is_files and self.sources.fingerprints() != first:
            raise InputError("the data files have changed since they were loaded; load them again")

    def __repr__(self) -> str:
        logs = next(iter(self._splits.values())).logs if self._splits else {}
        lines = [f"{span(name, log)}, {len(log.news):,} articles" for name, log in logs.items()]
        vectors = self.sources.word_vectors
        lines.append(f"word vectors: {vectors.name if vectors else 'none'}")
        if columns := logs and logs["train"].columns:
            lines.append(f"numeric columns: {', '.join(sorted(columns))}")
        return "\n  ".join(["Data", *lines])
