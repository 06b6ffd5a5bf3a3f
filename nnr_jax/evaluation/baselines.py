"""Rankings that need no training, to read a model's metrics against."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nnr_jax.data.log import Log
from nnr_jax.data.pair_features import count_among
from nnr_jax.data.signals.definitions import EXPOSURE, FEEDBACK
from nnr_jax.data.signals.events import PUBLISHED
from nnr_jax.data.signals.lookup import SignalTable
from nnr_jax.data.signals.replay import Replay, dated_like, undated
from nnr_jax.data.signals.spec import SignalSpec, describe_protocol


def baseline_scores(logs: Mapping[str, Log], delay: int) -> dict[str, np.ndarray]:
    """Each ranking's score for each test candidate. Equal scores amount to a random order."""
    train, test = logs["train"], logs["test"]
    return {
        "random": np.zeros(len(test.impressions.candidates.values), np.float32),
        "popularity": _popularity(train, test),
        "category match": _category_match(test),
        **_by_signals(logs, delay),
    }


def _by_signals(logs: Mapping[str, Log], delay: int) -> dict[str, np.ndarray]:
    """The rankings by one signal each, under names that state their protocols."""
    if not all(PUBLISHED in log.columns for log in logs.values()):
        logs = {name: undated(log) for name, log in logs.items()}
    spec = SignalSpec(FEEDBACK, delay)
    counted = Replay(logs, spec).counted_for("test")
    test = dated_like(logs["test"], counted)
    # Six hours did best on the validation days of a sample of EB-NeRD.
    names = ("article_age", "views_6h", "click_rate_6h")
    table = SignalTable(counted, test, spec, names, test.impressions.candidates)
    age, views, click_rate = table.values.T.astype(np.float32, order="C")
    return {
        f"freshness [{EXPOSURE}]": -age,
        f"recent views [{EXPOSURE}]": views,
        f"recent click rate [{describe_protocol(FEEDBACK, delay)}]": click_rate,
    }


def _popularity(train: Log, test: Log) -> np.ndarray:
    """How often the candidate was clicked in a training impression."""
    clicked = train.impressions.candidates.values[train.impressions.labels.values]
    # The title too, since MIND's releases reuse ids.
    keys = ["id", "title"]
    counts = train.articles[keys].assign(clicks=np.bincount(clicked, minlength=len(train.articles)))
    found = test.articles[keys].merge(counts.groupby(keys, as_index=False).sum(), "left", on=keys)
    return found["clicks"].fillna(0).to_numpy(np.float32)[test.impressions.candidates.values]


def _category_match(test: Log) -> np.ndarray:
    """How many of the user's clicks have the candidate's category."""
    categories, _ = pd.factorize(test.articles["category"])
    history, shown = (
        articles.with_values(categories[articles.values])
        for articles in (test.impressions.history, test.impressions.candidates)
    )
    return count_among(history, shown).astype(np.float32)
