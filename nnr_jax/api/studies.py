"""Studies, reports and comparisons."""

import os
from collections.abc import Sequence

from nnr_jax.api.loading import ConfigLike
from nnr_jax.api.runs import Scratch
from nnr_jax.config.loading import load_config
from nnr_jax.data.loaded import Data
from nnr_jax.display import Display
from nnr_jax.errors import InputError, require_choice
from nnr_jax.metrics import PAIRED, TABLE_COLUMNS
from nnr_jax.reporting.intervals import Difference, Sample, difference
from nnr_jax.reporting.report import Report
from nnr_jax.storage.workdir import Workdir
from nnr_jax.studies.folder import StudyFolder
from nnr_jax.studies.running import Study
from nnr_jax.training import hosts

PathLike = str | os.PathLike


def study(
    config: ConfigLike,
    workdir: PathLike | None = None,
    *,
    data: Data | None = None,
    shard: tuple[int, int] = (0, 1),
    quiet: bool = False,
) -> Report:
    """Trains the cells that are not done yet, and reports on the whole folder.

    With `shard=(i, n)`, this is job `i` of `n` that share the folder.
    """
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"shard cannot be {shard}; it must be (i, n) with i from 0 to n - 1")
    display, folder = Display(quiet), workdir or Scratch()
    failed = Study(load_config(config), StudyFolder(folder), data, display).run(shard)
    found = Report([folder])
    found.failed = failed
    if workdir:
        hosts.led(lambda: found.save(workdir))
        display.note(f"\n{found!r}\n\nWrote {StudyFolder(workdir).path / 'report.html'}")
    return found


def show_plan(config: ConfigLike, workdir: PathLike, shard: tuple[int, int]) -> None:
    Study(load_config(config), StudyFolder(workdir), None, Display()).run(shard, plan_only=True)


def report(workdirs: PathLike | Sequence[PathLike], out: PathLike | None = None) -> Report:
    """On runs, studies or folders of them, finished or not. With `out`, its files go there."""
    found = Report([workdirs] if isinstance(workdirs, str | os.PathLike) else list(workdirs))
    if out:
        found.save(out)
    return found


def compare(run: PathLike, baseline: PathLike, *, metric: str | None = None) -> Difference:
    """How much better `run` tests than `baseline`, with an interval over seeds and users."""
    stores = [Workdir(run), Workdir(baseline)]
    settings, tables = stores[0].config().compare, []
    for store in stores:
        survivors, table = store.results().survivors, store.impressions()
        if table is None or not survivors:
            raise InputError(f"{store.path} has no test results to compare")
        tables.append(table[table["seed"].isin(survivors)])
    if stores[0].fingerprints()["test"] != stores[1].fingerprints()["test"]:
        raise InputError("the two runs were tested on different data")
    own = [name for name in tables[0] if name in tables[1] and name not in TABLE_COLUMNS]
    require_choice("the metric", metric := metric or settings.metric, [*PAIRED, *own])
    terms = [(sign, Sample.of(it, metric)) for sign, it in zip((1, -1), tables, strict=True)]
    return difference(terms, settings.error_rate, settings.margin)
