"""Data that is read once, however many runs use it."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nnr_jax import notes
from nnr_jax.data.download import mind_release
from nnr_jax.data.histories import distinct_clicks
from nnr_jax.data.location import existing, fingerprint, on_disk
from nnr_jax.data.log import Log
from nnr_jax.data.overlap import SEEN_SPLITS, SeenLog, describe_overlap
from nnr_jax.data.places import AUTO, LogFiles, find_files
from nnr_jax.data.readers import ParseOptions
from nnr_jax.data.readers.frames import LogFrames
from nnr_jax.data.split import SPLITS, span, split
from nnr_jax.errors import InputError

# The keys of a config's `data` section that say where the data is, and their values if unset.
_UNSET_PLACES = dict.fromkeys(SPLITS) | {
    "word_vectors": AUTO,
    "synthetic": None,
    "dataset": "mind-small",
}
PLACES = tuple(_UNSET_PLACES)


class _Parsed(NamedTuple):
    logs: dict[str, Log]
    mind_release: str | None
    seen: dict[str, SeenLog]
    overlaps: dict[str, str]


class Data:
    """Logs and word vectors, as `load_data` and `from_frames` give them.

    Pass it to `train`, `study`, `evaluate` or `predict`. Each way of parsing it is worked out once.

    Attributes:
        places: The settings of a config's `data` section that say where the data is.
        word_vectors: The file of word vectors, if there is one.
        drops_missing: Whether it was loaded with `drop_missing`.
        memo: What runs have computed from this data, for other runs to use.
    """

    def __init__(
        self,
        logs: LogFiles | LogFrames,
        word_vectors: Path | None,
        places: Mapping[str, Any],
        drops_missing: bool,
    ) -> None:
        self.places = {key: places[key] for key in PLACES}
        self.word_vectors, self.drops_missing = word_vectors, drops_missing
        self.memo: dict[Any, Any] = {}
        self._given = logs
        self._parsed: dict[ParseOptions, _Parsed] = {}

    @classmethod
    def find(cls, settings: Mapping[str, Any]) -> "Data":
        """The data that a config's `data` section names. Its logs are not parsed yet."""
        places = _UNSET_PLACES | dict(settings)
        if places["train"]:
            places["synthetic"] = None
        return cls(*find_files(places), places, bool(settings.get("drop_missing")))

    @property
    def from_frames(self) -> bool:
        """Whether the logs were given as frames, so that no config can name them."""
        return isinstance(self._given, LogFrames)

    @property
    def lacks_glove(self) -> bool:
        """Whether this is the downloaded MIND, with `word_vectors=auto` and no GloVe for it."""
        is_mind = isinstance(self._given, LogFiles) and self._given.is_downloaded_mind
        return is_mind and self.places["word_vectors"] == AUTO and not self.word_vectors

    @functools.cached_property
    def fingerprints(self) -> dict[str, Any]:
        """Hashes of each split's files or frames and of the word vectors, as first seen."""
        return self._current_fingerprints()

    def input_files(self) -> list[Path]:
        """The files on disk that the data is read from."""
        files = self._given.input_files() if isinstance(self._given, LogFiles) else []
        if self.word_vectors:
            files.append(on_disk(self.word_vectors))
        return list(dict.fromkeys(files))

    def logs(self, options: ParseOptions) -> dict[str, Log]:
        """The splits: "train", "valid" and, if there is labelled test data, "test"."""
        return self._parse(options).logs

    def given(self, options: ParseOptions, need_labels: bool = True) -> Log:
        """The whole log to score: the last that was given of "train", "valid" and "test"."""
        self.require_unchanged()
        return self._given.read_last(self._as_loaded(options), need_labels)

    def whole_histories(self, options: ParseOptions, until: np.datetime64) -> pd.DataFrame:
        """Each `user` and `id` in the training data's histories up to a time, however old."""
        self.require_unchanged()
        uncut = dataclasses.replace(self._as_loaded(options), history_length=2**31 - 1)
        with notes.showing(False):
            logs = self._given.read(uncut)["train"]
        return pd.concat(distinct_clicks(log, until) for log in logs)

    def articles(self) -> Log:
        """Every article, mentioned or not. Where two logs differ on an id, the later one counts."""
        self.require_unchanged()
        log = self._given.articles()
        return log.only_articles(np.flatnonzero(~log.articles["id"].duplicated(keep="last")))

    def mind_release(self, options: ParseOptions) -> str | None:
        """The release of MIND whose sizes the logs have exactly, if any."""
        return self._parse(options).mind_release

    def seen(self, options: ParseOptions) -> dict[str, SeenLog]:
        """What a run remembers of its training and validation logs."""
        return self._parse(options).seen

    def overlaps(self, options: ParseOptions) -> dict[str, str]:
        """For each split whose figures may be too good, a sentence that says why."""
        return self._parse(options).overlaps

    def require_unchanged(self) -> None:
        """Refuses files that were edited after their fingerprints were taken."""
        if self.fingerprints != self._current_fingerprints():
            raise InputError("the data files have changed since they were loaded; load them again")

    def _as_loaded(self, options: ParseOptions) -> ParseOptions:
        """Data that was loaded with `drop_missing` goes on dropping."""
        return dataclasses.replace(options, drop_missing=options.drop_missing or self.drops_missing)

    def _current_fingerprints(self) -> dict[str, Any]:
        vectors = {"word_vectors": fingerprint(self.word_vectors)} if self.word_vectors else {}
        return self._given.fingerprints() | vectors

    def _parse(self, options: ParseOptions) -> _Parsed:
        if self.from_frames and self.drops_missing:
            options = dataclasses.replace(options, drop_missing=True)
        if options not in self._parsed:
            self.require_unchanged()
            given = self._given.read(options)
            logs = split(given, options.holdout)
            seen = {name: SeenLog.of(logs[name]) for name in SEEN_SPLITS}
            overlaps = _overlaps_of(logs, seen)
            self._parsed[options] = _Parsed(logs, _release_of(given), seen, overlaps)
        return self._parsed[options]

    def __repr__(self) -> str:
        logs = next(iter(self._parsed.values())).logs if self._parsed else {}
        lines = [f"{span(name, log)}, {len(log.articles):,} articles" for name, log in logs.items()]
        lines = lines or [f"logs, not split: {', '.join(self._given.splits)}"]
        lines.append(f"word vectors: {self.word_vectors.name if self.word_vectors else 'none'}")
        if logs and logs["train"].columns:
            lines.append(f"numeric columns: {', '.join(sorted(logs['train'].columns))}")
        return "\n  ".join(["Data", *lines])


def _release_of(given: Mapping[str, list[Log]]) -> str | None:
    if any(log.synthetic for logs in given.values() for log in logs):
        return None
    with_history = {
        name: sum(int(np.count_nonzero(log.impressions.history.lengths)) for log in logs)
        for name, logs in given.items()
    }
    return mind_release(with_history)


def _overlaps_of(logs: Mapping[str, Log], seen: Mapping[str, SeenLog]) -> dict[str, str]:
    overlaps = {}
    for name in ("valid", "test"):
        if name in logs and (overlap := describe_overlap(name, logs[name], seen)):
            overlaps[name] = overlap
            notes.note(f"warning: {overlap}")
    return overlaps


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
    """Data from pandas frames, to train on or to score. The frames are copied and checked.

    Args:
        articles: A row for each article, with `id` and `title`.
        impressions: A log: a row for each shown article, with `user`, `time`, `article` and
            `clicked`. Without labels it can be scored by `predict`. Without a `history` column,
            a history is the user's strictly earlier clicks. docs/data.md gives the other forms.
        valid: The validation log. By default, the end of `impressions` is held out.
        test: The test log.
        word_vectors: A text file with a word and its numbers on each line.
        drop_missing: Whether to drop ids that `articles` lacks, instead of refusing them.
        quiet: Whether to hide the notes about the data.
    """
    logs = {"train": impressions, "valid": valid, "test": test}
    logs = {name: log for name, log in logs.items() if log is not None}
    if not all(
        isinstance(frame, pd.DataFrame) for frame in (articles, impressions, *logs.values())
    ):
        raise InputError("from_frames takes pandas frames; for files, use load_data")
    vectors = existing("word_vectors", word_vectors) if word_vectors else None
    places = _UNSET_PLACES | {"word_vectors": str(vectors) if vectors else None}
    frames, options = LogFrames(articles, logs), ParseOptions(drop_missing=drop_missing)
    data = Data(frames, vectors, places, drop_missing)
    with notes.showing(not quiet):
        first = frames.parse(options)["train"]
        if len(logs) > 1 and first.labelled:
            data.logs(options)
        else:
            _split_if_trainable(data, first, options)
    return data


def _split_if_trainable(data: Data, log: Log, options: ParseOptions) -> None:
    """A lone log may be meant for scoring, so its unfitness for training is only noted."""
    try:
        data.logs(options)
    except InputError as error:
        if log.labelled and log.impressions.labels.values.all():
            raise
        notes.note(f"this data can be scored, but not trained on: {error}")
