"""Compares two runs."""

import dataclasses

from nnr_jax.errors import InputError, require_choice
from nnr_jax.evaluation.metrics import PAIRED, TABLE_COLUMNS
from nnr_jax.runs.workdir import PathLike, Workdir
from nnr_jax.studies.statistics import Difference, Sample, difference


def compare(run: PathLike, baseline: PathLike, *, metric: str | None = None) -> Difference:
    """How much better one run tests than another, with an interval over seeds and users.

    Args:
        run: A run, or its folder. Its `compare` settings give the margin and the error rate.
        baseline: A run that was tested on the same data.
        metric: By default, the run's `compare.metric`.
    """
    workdirs = [Workdir(run), Workdir(baseline)]
    settings, tables, overlaps = workdirs[0].settings().section("compare"), [], False
    protocols = []
    for workdir in workdirs:
        results, table = workdir.results(), workdir.impressions()
        if table is None or not results.survivors:
            raise InputError(f"{workdir.path} has no test results to compare")
        tables.append(table[table["seed"].isin(results.survivors)])
        protocols.append(results.signals)
        overlaps |= bool(results.overlaps)
    if workdirs[0].fingerprints()["test"] != workdirs[1].fingerprints()["test"]:
        raise InputError("the two runs were tested on different data")
    own = [name for name in tables[0] if name in tables[1] and name not in TABLE_COLUMNS]
    require_choice("the metric", metric := metric or settings["metric"], [*PAIRED, *own])
    terms = [(sign, Sample.of(table, metric)) for sign, table in zip((1, -1), tables, strict=True)]
    found = difference(terms, settings["error_rate"], settings["margin"])
    differing = tuple(protocols) if len(set(protocols)) > 1 else ()
    return dataclasses.replace(found, overlap=overlaps, protocols=differing)
