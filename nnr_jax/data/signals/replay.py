"""Which impressions each of a run's logs may count from, and their record in a workdir."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnr_jax.data.log import Log
from nnr_jax.data.signals.events import PUBLISHED, Events
from nnr_jax.data.signals.spec import SignalSpec
from nnr_jax.errors import InputError
from nnr_jax.files import reading, replacing


class Replay:
    """A run's logs, as its protocol may know them."""

    def __init__(self, logs: Mapping[str, Log], spec: SignalSpec) -> None:
        training = spec.events_of(logs["train"])
        self._own = {"train": training} | {
            name: spec.events_of(dated_like(logs[name], training))
            for name in ("valid", "test")
            if name in logs
        }

    def counted_for(self, split: str) -> Events:
        """A split's own impressions, preceded by those of the splits before it."""
        names = list(self._own)
        earlier = [self._own[name] for name in names[: names.index(split)]]
        return self._own[split].after(Events.concatenate(earlier)) if earlier else self._own[split]

    def learned_from(self) -> Events:
        """The impressions of training and validation."""
        return Events.concatenate([self._own["train"], self._own["valid"]])

    def whole(self) -> Events:
        """The impressions of every split, which precede any later log."""
        known = self.learned_from()
        return known.updated(self._own["test"]) if "test" in self._own else known


def dated_like(log: Log, training: Events) -> Log:
    """The log, with times of publication only if training had them. Ages must mean the same."""
    if not np.isfinite(training.articles[PUBLISHED]).any():
        return undated(log)
    if PUBLISHED not in log.columns:
        raise InputError(
            f"{log}: the articles need a column {PUBLISHED!r}, as those of training had"
        )
    return log


def undated(log: Log) -> Log:
    """The log without its articles' times of publication."""
    columns = {name: values for name, values in log.columns.items() if name != PUBLISHED}
    return dataclasses.replace(log, columns=columns)


def keep_events(path: Path, events: Events) -> None:
    """Saves a run's events. If it has them already, they must be the same."""
    if not path.exists():
        with replacing(path) as draft:
            np.savez_compressed(draft, allow_pickle=False, **events.arrays())
        return
    # The data's fingerprints vouch for the rest. Those of frames leave their context columns out.
    context = [name for name in events.visits if name != "user"]
    stored = load_events(path).visits if context else {}
    if not all(
        np.array_equal(stored[name], events.visits[name], equal_nan=True) for name in context
    ):
        raise InputError(
            f"{path.parent} holds a different run (its context columns have other content); "
            "give another --workdir"
        )


def load_events(path: Path) -> Events:
    if not path.exists():
        raise InputError(f"{path.parent} has no {path.name}; copy the whole workdir")
    with reading(path), np.load(path, allow_pickle=False) as stored:
        return Events.from_arrays(stored)
