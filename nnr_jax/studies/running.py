"""Runs a study's bundles one after another."""

import contextlib
import dataclasses
import datetime
import functools
import shutil
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from nnr_jax.config.resolving import reading_of
from nnr_jax.data.loaded import Data
from nnr_jax.data.sources import PLACES
from nnr_jax.display import Display
from nnr_jax.errors import InputError
from nnr_jax.evaluation import encode_catalogue, score_chunk
from nnr_jax.results import mean_and_spread
from nnr_jax.run import Order, train_together
from nnr_jax.storage.claim import Busy, is_finished
from nnr_jax.studies.folder import CellFile, StudyFolder
from nnr_jax.studies.planning import BORROWED, Cell, plan
from nnr_jax.training import hosts
from nnr_jax.training.replicas import init_all, step_all

# Dropped after each bundle: those of a whole study would take gigabytes.
COMPILED: Any = (init_all, step_all, encode_catalogue, score_chunk)


class Study:
    def __init__(
        self, config: ConfigDict, folder: StudyFolder, data: Data | None, display: Display
    ) -> None:
        self.config, self.folder, self.display = config, folder, display
        self.bundles = plan(config)
        self.cells = [cell for bundle in self.bundles for cell in bundle]
        self.data: dict[str, Data] = {}
        found: dict[str, Data] = {}
        for cell in self.cells:
            places = repr([cell.config.data[key] for key in PLACES])
            if places not in found:
                found[places] = data or Data.find(cell.config.data)
            self.data[cell.name] = found[places]
            found[places].describe_in(cell.config.data)
        if data and len(found) > 1:
            raise InputError("the grid varies the data, so the study cannot be given its `data`")
        self.fingerprints = self.data[self.cells[0].name].fingerprints if len(found) == 1 else {}

    def run(self, shard: tuple[int, int], *, plan_only: bool = False) -> list[str]:
        """The names of the cells that failed."""
        # The same split in every job, whatever is finished.
        own = self.bundles[shard[0] :: shard[1]]
        hosts.led(lambda: self.folder.require_own(self.config.base, self.fingerprints))
        cells = [cell for bundle in own for cell in bundle]
        done = {cell.name for cell in cells if self._is_done(cell)}
        self._show_plan(cells, done, shard)
        if plan_only:
            return []
        left = [sum(cell.replicas for cell in it if cell.name not in done) for it in own]
        for cell in [bundle[0] for bundle, work in zip(own, left, strict=True) if work]:
            # Bad data is one error now, not a failure of each cell in turn.
            self.data[cell.name].splits(reading_of(cell.config), self.display.note_once)
        hosts.led(lambda: self.folder.start(self.config.base, self.cells, self.fingerprints))
        started, failed = time.monotonic(), []
        for number, bundle in enumerate(own):
            if left[number]:
                names = ", ".join(cell.name for cell in bundle)
                self.display.note(
                    f"\n[{number + 1}/{len(own)}] {names}{_pace(started, left, number)}"
                )
            failed += self._run_bundle(bundle)
        return failed

    def _show_plan(self, cells: Sequence[Cell], done: set[str], shard: tuple[int, int]) -> None:
        share = f" of {len(self.cells)} (shard {shard[0]}/{shard[1]})" * (shard[1] > 1)
        lines = []
        width = max((len(cell.name) for cell in cells), default=0)
        for cell in cells:
            temperature = f"temperature {cell.config.temperature:g}"
            temperature += " (borrowed)" * (cell.temperature_source == BORROWED)
            if tried := cell.temperatures:
                temperature = (
                    f"best of {len(tried)} temperatures from {tried[0]:g} to {tried[-1]:g}"
                )
            size = f"{len(cell.config.seeds)} seeds, {cell.config.train.epochs} epochs"
            lines.append(
                f"  {cell.name:{width}}  {size}, {temperature}{'  done' * (cell.name in done)}"
            )
        replicas = sum(cell.replicas for cell in cells)
        title = f"Plan: {len(cells)} cells{share}, {replicas} trainings; {len(done)} cells are done"
        self.display.note("\n".join([title, *lines]))

    def _is_done(self, cell: Cell) -> bool:
        if not all(self._is_finished(cell, order) for order in self._trials(cell)):
            return False
        with contextlib.suppress(InputError):
            return self._is_finished(cell, self._final(cell, self._sweep(cell)))
        return False

    def _is_finished(self, cell: Cell, order: Order) -> bool:
        # A run that is refused counts as unfinished, and fails with its cause when its turn comes.
        with contextlib.suppress(InputError):
            return is_finished(order.store, order.config, self.data[cell.name].fingerprints)
        return False

    def _trials(self, cell: Cell) -> list[Order]:
        changes = {"seeds": cell.sweep_seeds, "train.refit": False}
        return [
            Order(cell.at(it, **changes), self.folder.trial(cell, it), f"{cell.name} t={it:g}")
            for it in cell.temperatures
        ]

    def _sweep(self, cell: Cell) -> list[tuple[float, float | None]]:
        measure = cell.config.train.select_by
        frames = (self.folder.trial(cell, it).results().frame("valid") for it in cell.temperatures)
        means = (it[measure].mean(skipna=False) if measure in it else np.nan for it in frames)
        return [
            (t, None if np.isnan(m) else m) for t, m in zip(cell.temperatures, means, strict=True)
        ]

    def _final(self, cell: Cell, sweep: Sequence[tuple[float, float | None]]) -> Order:
        scores = {temperature: score for temperature, score in sweep if score is not None}
        if sweep and not scores:
            raise InputError("training diverged at every temperature")
        temperature = max(scores, key=scores.__getitem__, default=cell.config.temperature)
        return Order(cell.at(temperature), self.folder.run(cell, temperature), cell.name)

    def _run_bundle(self, bundle: Sequence[Cell]) -> list[str]:
        files = {cell.name: CellFile.of(cell) for cell in bundle}
        finals: dict[str, Order] = {}
        with self._failing([cell.name for cell in bundle if cell.temperatures], files):
            self._train(bundle[0], [it for cell in bundle for it in self._trials(cell)], test=False)
        for cell in [cell for cell in bundle if not files[cell.name].error]:
            with self._failing([cell.name], files):
                file = files[cell.name]
                file.sweep = self._sweep(cell)
                finals[cell.name] = order = self._final(cell, file.sweep)
                file.run = order.store.path.relative_to(self.folder.path).as_posix()
                file.config = order.config.to_dict()
                hosts.led(functools.partial(self.folder.save, cell.name, file))
        with self._failing(list(finals), files):
            self._train(bundle[0], list(finals.values()), test=True)
        for compiled in COMPILED:
            compiled.clear_cache()
        return [
            name
            for name, file in files.items()
            if file.error or not finals[name].store.results().survivors
        ]

    def _train(self, cell: Cell, orders: Sequence[Order], *, test: bool) -> None:
        if not (orders := [order for order in orders if not self._is_finished(cell, order)]):
            return
        finished = train_together(orders, self.data[cell.name], self.display, test=test)
        for order, results in zip(orders, finished, strict=True):
            if test:
                auc = mean_and_spread(results.frame()["auc"])
                self.display.note(f"{order.label}: {list(results.splits)[-1]} auc {auc}")
            elif hosts.is_leader():
                # A trial is never tested, and a sweep's weights would outweigh the study's.
                shutil.rmtree(order.store.checkpoints().path)

    @contextlib.contextmanager
    def _failing(self, names: Sequence[str], files: dict[str, CellFile]) -> Iterator[None]:
        """Marks these cells as failed, and carries on. A full disk would fail all that follow."""
        try:
            yield
        except (Busy, OSError):
            raise
        except Exception as error:
            cause = str(error)
            if not isinstance(error, InputError):
                self.display.note(traceback.format_exc())
                cause = f"{type(error).__name__}: {cause}"
            for name in names:
                self.display.note(f"{name} failed: {cause}")
                files[name] = dataclasses.replace(files[name], error=cause)
                hosts.led(functools.partial(self.folder.save, name, files[name]))


def _pace(started: float, work: Sequence[int], number: int) -> str:
    if not (done := sum(work[:number])):
        return ""
    spent = time.monotonic() - started
    times = (spent, spent * sum(work[number:]) / done)
    return "  ({} so far, about {} left)".format(
        *(datetime.timedelta(seconds=round(t)) for t in times)
    )
