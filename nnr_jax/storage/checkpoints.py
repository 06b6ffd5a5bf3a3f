"""Each seed's latest state and best weights, and the ledger that says which folders count.

A save writes new Orbax checkpoints, replaces the ledger in one step, and only then removes the old
ones. So a kill or a full disk at any moment leaves the previous save whole.
"""

import dataclasses
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as orbax

from nnr_jax.errors import InputError
from nnr_jax.files import write_json
from nnr_jax.models.build import Params
from nnr_jax.training.record import Goal, Position, Record
from nnr_jax.training.replicas import select
from nnr_jax.training.step import State

LEDGER = "ledger.json"


class Checkpoints:
    """Arrays are stored as NumPy's, which open on any device."""

    def __init__(self, path: Path) -> None:
        self.path = path
        ledger = path / LEDGER
        self._ledger = json.loads(ledger.read_bytes()) if ledger.exists() else {"seeds": {}}

    @property
    def seeds_at_once(self) -> int | None:
        return self._ledger.get("seeds_at_once")

    def record(self, seed: int, goal: Goal) -> Record:
        if (entry := self._ledger["seeds"].get(str(seed))) is None:
            return Record(seed, goal)
        position = Position(**{**entry["position"], "losses": tuple(entry["position"]["losses"])})
        return Record(seed, goal, list(entry["epochs"]), position)

    def best(self, seed: int) -> Params:
        return self._load(seed, "best")

    def states(self, seeds: Sequence[int], like: State) -> State | None:
        """The seeds' states, stacked, or None if they have yet to start."""
        if str(seeds[0]) not in self._ledger["seeds"]:
            return None
        stored = [self._load(seed, "state") for seed in seeds]
        stacked = jax.tree.map_with_path(lambda p, _: np.stack([s[_name(p)] for s in stored]), like)
        return jax.device_put(stacked)

    def save(self, records: Sequence[Record], states: State, seeds_at_once: int) -> None:
        self._remove_unlisted()
        entries = dict(self._ledger["seeds"])
        for index, record in enumerate(records):
            state, entry = jax.device_get(select(states, index)), entries.get(str(record.seed), {})
            folders = {"state": f"seed_{record.seed}/step_{state.step}", "best": entry.get("best")}
            self._store(
                folders["state"], {_name(p): a for p, a in jax.tree.leaves_with_path(state)}
            )
            if record.best_epoch == record.position.epoch - 1 and not record.position.losses:
                folders["best"] = f"seed_{record.seed}/best_epoch_{record.best_epoch}"
                self._store(folders["best"], state.params)
            progress = {
                "epochs": list(record.epochs),
                "position": dataclasses.asdict(record.position),
            }
            entries[str(record.seed)] = folders | progress
        ledger = {"seeds_at_once": seeds_at_once, "seeds": entries}
        write_json(self.path / LEDGER, ledger)
        self._ledger = ledger
        self._remove_unlisted()

    def _store(self, folder: str, arrays: Any) -> None:
        if (self.path / folder).exists():
            return  # The ledger lists it, so it holds these very arrays.
        try:
            orbax.save(self.path / folder, arrays)
        except (OSError, ValueError) as error:
            cause = str(error).partition(" [")[0].partition("\n")[0]
            self._remove_unlisted()
            raise OSError(
                f"could not save to {self.path} ({cause}); the last checkpoint is intact, so make "
                "room and run the same command again"
            ) from error

    def _load(self, seed: int, kind: str) -> Any:
        path = self.path / self._ledger["seeds"][str(seed)][kind]
        try:
            return orbax.load(path)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is missing or damaged; copy the whole workdir") from error

    def _remove_unlisted(self) -> None:
        entries = self._ledger["seeds"].values()
        listed = {self.path / e[kind] for e in entries for kind in ("state", "best") if e[kind]}
        for folder in set(self.path.glob("seed_*/*")) - listed:
            shutil.rmtree(folder, ignore_errors=True)


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":")
