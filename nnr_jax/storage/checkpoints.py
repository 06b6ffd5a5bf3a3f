"""Each seed's latest state and best weights, and the ledger that says which folders count.

A save writes new Orbax checkpoints, replaces the ledger in one step, and only then removes the old
ones. So a kill or a full disk at any moment leaves the previous save whole.
"""

import dataclasses
import json
import shutil
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from nnr_jax.errors import InputError
from nnr_jax.files import write_json
from nnr_jax.models.build import Params
from nnr_jax.training import hosts
from nnr_jax.training.record import Goal, Position, Record
from nnr_jax.training.step import State

LEDGER = "ledger.json"
# Orbax numbers its saves across the process, so two threads' saves at once can fail.
_SAVING = threading.Lock()


class Snapshot(NamedTuple):
    """`best` holds the parameters of the record's best epoch, unless those are saved already."""

    record: Record
    state: State
    best: Params | None


class Checkpoints:
    """Arrays are stored as NumPy's, which open on any device. Every process must make each call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        ledger = path / LEDGER
        self._ledger = json.loads(ledger.read_bytes()) if ledger.exists() else {"seeds": {}}

    @property
    def seeds_at_once(self) -> int | None:
        return self._ledger.get("seeds_at_once")

    def record(self, seed: int, goal: Goal) -> Record:
        if (entry := self._ledger["seeds"].get(str(seed))) is None:
            return Record(seed, goal, position=Position(goal.first_epoch))
        position = Position(**{**entry["position"], "losses": tuple(entry["position"]["losses"])})
        return Record(seed, goal, list(entry["epochs"]), position)

    def best(self, seed: int) -> Params:
        return self._load(seed, "best")

    def has(self, seed: int) -> bool:
        return str(seed) in self._ledger["seeds"]

    def state(self, seed: int, like: State) -> State:
        """Without its replica, which follows from the config."""
        stored = self._load(seed, "state")
        return jax.tree.map_with_path(lambda path, _: stored[_name(path)], like)

    def save(self, snapshots: Iterable[Snapshot], seeds_at_once: int) -> None:
        hosts.led(self._remove_unlisted)
        entries = dict(self._ledger["seeds"])
        for record, state, best in snapshots:
            entry = entries.get(str(record.seed), {})
            folders = {"state": f"seed_{record.seed}/step_{state.step}", "best": entry.get("best")}
            arrays = jax.tree.leaves_with_path(state._replace(replica=None))  # type: ignore[arg-type]
            self._store(folders["state"], {_name(path): array for path, array in arrays})
            if best is not None and record.best_epoch is not None:
                folders["best"] = f"seed_{record.seed}/best_epoch_{record.best_epoch}"
                self._store(folders["best"], jax.device_get(best))
            progress = {
                "epochs": list(record.epochs),
                "position": dataclasses.asdict(record.position),
            }
            entries[str(record.seed)] = folders | progress
        ledger = {"seeds_at_once": seeds_at_once, "seeds": entries}
        hosts.led(lambda: write_json(self.path / LEDGER, ledger))
        self._ledger = ledger
        hosts.led(self._remove_unlisted)

    def _store(self, folder: str, arrays: Any) -> None:
        if self.path / folder in self._listed():
            return  # It holds these very arrays.
        try:
            with _SAVING:
                _orbax().save(self.path / folder, arrays)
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
            return _orbax().load(path)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is missing or damaged; copy the whole workdir") from error

    def _listed(self) -> set[Path]:
        entries = self._ledger["seeds"].values()
        return {self.path / e[kind] for e in entries for kind in ("state", "best") if e[kind]}

    def _remove_unlisted(self) -> None:
        for folder in set(self.path.glob("seed_*/*")) - self._listed():
            shutil.rmtree(folder, ignore_errors=True)


def _orbax() -> Any:
    """Imported late, so that the first step need not wait for it."""
    from orbax.checkpoint import v1

    return v1


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":")
