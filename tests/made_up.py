"""Workdirs whose results are made up, so that reports need no training."""

import numpy as np
import pandas as pd

import nnr_jax
from nnr_jax.evaluation.metrics import METRICS, PER_IMPRESSION
from nnr_jax.evaluation.results import NO_VECTORS, Results, with_diverged
from nnr_jax.files import write_json
from nnr_jax.runs.config.resolving import resolve
from nnr_jax.runs.provenance import describe_signals
from nnr_jax.runs.workdir import Workdir

USERS = 200


def made_up(path, auc=0.6, diverged=(), context=(), test="same", spread=0.001, **overrides):
    settings = resolve(nnr_jax.load_config("nrms", {"seeds": (0, 1, 2, 3, 4), **overrides}))
    random, workdir, seeds = (
        np.random.default_rng(list(path.name.encode())),
        Workdir(path),
        list(settings["seeds"]),
    )
    workdir.start(
        settings, {"data": {"train": [{"news.tsv": "same"}], "test": [{"news.tsv": test}]}}
    )
    users = pd.DataFrame(
        {"user": np.arange(USERS).astype(str), "history_length": np.arange(USERS) % 70}
    )
    tables = [
        users.assign(
            **dict.fromkeys(PER_IMPRESSION, auc + random.normal(0, spread, USERS)), seed=seed
        )
        for seed in seeds
    ]
    means = {name: [table["auc"].mean() for table in tables] for name in METRICS}
    splits, signals = {"valid": means, "test": means}, describe_signals(settings)
    results = Results(seeds, [1] * len(seeds), [], splits, {}, False, NO_VECTORS, [], signals)
    workdir.publish(settings, with_diverged(results, diverged), tables)
    write_json(
        path / "context.json",
        {"parameters": {"embeddings": 5, "news": 3, "user": 1}, **dict(context)},
    )
    return path


def rows(report, table="results"):
    """Each row's texts, by its name and any fusion."""
    count = sum(column.is_label for column in report.tables[table].columns)
    return {tuple(row[:count]): row[count:] for row in report.tables[table].rows}
