"""Rankings that need no training, to read a model's metrics against."""

import numpy as np
import pandas as pd

from nnr_jax.data.log import Log
from nnr_jax.data.pair_features import count_among


def baseline_scores(train: Log, test: Log) -> dict[str, np.ndarray]:
    """Each ranking's score for each test candidate. Equal scores amount to a random order."""
    return {
        "random": np.zeros(len(test.impressions.candidates.values), np.float32),
        "popularity": _popularity(train, test),
        "category match": _category_match(test),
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
