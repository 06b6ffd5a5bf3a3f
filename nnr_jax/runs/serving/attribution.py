"""What each signal added to a candidate's score."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nnr_jax.data.signals.lookup import with_relative
from nnr_jax.data.signals.spec import SIGNALS
from nnr_jax.runs.serving.index import ArticleIndex, Request
from nnr_jax.runs.serving.recent import ListSignals

# Each of these random orders of the signals is also taken backwards.
ORDERS = 24


def added_by_signals(
    index: ArticleIndex, request: Request, row: int, names: Sequence[str], listed: ListSignals
) -> pd.DataFrame:
    """Each signal's value, its list's mean, and its Shapley value estimated from random orders.

    The candidate `row` is the first that is `listed`. Its signals go from their means to their
    values one by one, and each is credited with the step that the score then takes. So the credits
    sum to the whole way, whatever the model.
    """
    table = listed.candidates[SIGNALS][:, : len(names)]
    values, means = table[0], table.mean(axis=0, dtype=float).astype(np.float32)
    random = np.random.default_rng(0)
    turns = np.array([random.permutation(len(names)) for _ in range(ORDERS)])
    turns = np.concatenate([turns, len(names) - 1 - turns])
    has_moved = turns[:, None, :] < np.arange(len(names) + 1)[None, :, None]
    mixed = np.where(has_moved, values, means).reshape(-1, len(names))

    repeated = listed.take(np.zeros(len(mixed), int))
    repeated.candidates[SIGNALS] = with_relative(mixed, means)
    changed = dataclasses.replace(request, signals=lambda _: repeated)
    scores = index.score(changed, np.full(len(mixed), row)).scores
    steps = np.diff(scores.reshape(len(turns), -1))
    added = np.take_along_axis(steps, turns, axis=1).mean(axis=0)
    columns = {"value": values, "list_mean": means, "added": added}
    return pd.DataFrame(columns, pd.Index(names, name="signal"), dtype=float)
