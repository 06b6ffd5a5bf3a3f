"""Rankings that need no training, to read a model's metrics against."""

import numpy as np
import pandas as pd

from nnr_jax.data.folder import Folder


def reference_scores(train: Folder, test: Folder) -> dict[str, np.ndarray]:
    """A score for each candidate of the test log. Ties earn what a random order is expected to."""
    return {
        "random": np.zeros(len(test.impressions.candidates.values), np.float32),
        "popularity": _popularity(train, test),
        "category match": _category_match(test),
    }


def _popularity(train: Folder, test: Folder) -> np.ndarray:
    """How often the candidate was clicked in a training impression."""
    clicked = train.impressions.candidates.values[train.impressions.labels.values]
    # The title too, since MIND's releases reuse ids.
    keys = ["id", "title"]
    counts = train.news[keys].assign(clicks=np.bincount(clicked, minlength=len(train.news)))
    found = test.news[keys].merge(counts.groupby(keys, as_index=False).sum(), "left", on=keys)
    return found["clicks"].fillna(0).to_numpy(np.float32)[test.impressions.candidates.values]


def _category_match(test: Folder) -> np.ndarray:
    """How many of the user's clicks have the candidate's category."""
    categories, names = pd.factorize(test.news["category"])
    clicks, shown = (
        articles.owners().astype(np.int64) * len(names) + categories[articles.values]
        for articles in (test.impressions.history, test.impressions.candidates)
    )
    clicks.sort()
    matches = np.searchsorted(clicks, shown, "right") - np.searchsorted(clicks, shown, "left")
    return matches.astype(np.float32)
