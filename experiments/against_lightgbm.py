"""A config with signals beside LightGBM's ranker, on the same signals, splits and seeds.

python experiments/against_lightgbm.py timely data.train=DIR data.test=DIR signals=feedback

LightGBM also gets the candidate's category, as the head does. The validation data chooses its
number of leaves and of trees.
"""

import argparse

import lightgbm
import numpy as np
import pandas as pd

import nnr_jax

LEAVES, MOST_TREES, TREES_A_STEP = (15, 31, 63), 1000, 50
OPTIONS: dict = {"learning_rate": 0.05, "min_child_samples": 50, "colsample_bytree": 0.5}
NOT_SIGNALS = ["impression", "user", "time", "article", "clicked"]


def auc(table: pd.DataFrame, scores: np.ndarray) -> float:
    """MIND's official AUC: the mean over the impressions with both classes."""
    ranks = pd.Series(scores).groupby(table["list"]).rank()
    lists = table.assign(ranks=ranks * table["clicked"]).groupby("list")
    clicks, others = lists["clicked"].sum(), lists.size() - lists["clicked"].sum()
    each = (lists["ranks"].sum() - clicks * (clicks + 1) / 2) / (clicks * others)
    return float(each[clicks * others > 0].mean())


def table_of(split: str) -> pd.DataFrame:
    table = setup.signals(split)
    lists = table.groupby(["impression", "user", "time"], sort=False).ngroup()
    return table.assign(list=lists, category=categories[table["article"]].array)


def inputs(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=[*NOT_SIGNALS, "list"])


def fit(seed: int, leaves: int) -> tuple[float, float]:
    """The validation and test AUC, at the number of trees that validates best."""
    ranker = lightgbm.LGBMRanker(
        n_estimators=MOST_TREES, num_leaves=leaves, random_state=seed, verbose=-1, **OPTIONS
    )
    ranker.fit(inputs(train), train["clicked"], group=train.groupby("list").size())
    steps = range(0, MOST_TREES, TREES_A_STEP)
    added = [
        ranker.predict(inputs(valid), start_iteration=start, num_iteration=TREES_A_STEP)
        for start in steps
    ]
    scores = [auc(valid, total) for total in np.cumsum(added, axis=0)]
    trees = steps[np.argmax(scores)] + TREES_A_STEP
    return max(scores), auc(test, np.asarray(ranker.predict(inputs(test), num_iteration=trees)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a run's config with signals: timely, or a .py file's path")
parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
arguments = parser.parse_args()

settings = dict(pair.split("=", 1) for pair in arguments.settings)
run = nnr_jax.train(nnr_jax.load_config(arguments.config, settings))
setup = nnr_jax.prepare(run.config, run.data)
categories = run.ranker().articles["category"].astype("category")
train, valid, test = map(table_of, ("train", "valid", "test"))

first, *others = run.seeds
tried = {leaves: fit(first, leaves) for leaves in LEAVES}
chosen = max(tried, key=lambda leaves: tried[leaves][0])
theirs = [tried[chosen], *(fit(seed, chosen) for seed in others)]
results = pd.concat(
    {
        "nnr-jax": pd.DataFrame({split: run.frame(split)["auc"] for split in ("valid", "test")}),
        f"LightGBM, {chosen} leaves": pd.DataFrame(theirs, run.seeds, ["valid", "test"]),
    }
)
summary = results.groupby(level=0, sort=False).agg(["mean", "std"])
print(f"AUC with signals: {run.signals}\n{summary.round(4).to_string()}")
