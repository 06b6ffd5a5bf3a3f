"""Click histories: those of logs that have none, and what a log's histories hold."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nnr_jax.data.log import Log
from nnr_jax.data.ragged import Ragged, spans
from nnr_jax.data.tables import Impressions


def with_earlier_clicks(logs: Sequence[Log], history_length: int) -> list[Log]:
    """The logs, with each user's strictly earlier clicks as histories. They must share articles.

    A log draws on itself and on the logs before it, so test clicks never reach training.
    """
    return [_with_clicks_of(log, logs[:count], history_length) for count, log in enumerate(logs, 1)]


def distinct_clicks(log: Log, until: np.datetime64) -> pd.DataFrame:
    """A row for each `user` and article `id` in the histories of the impressions up to a time."""
    rows = np.flatnonzero(log.impressions.times <= until)
    users, history = log.impressions.users.dictionary_encode(), log.impressions.history.take(rows)
    offsets = users.indices.to_numpy()[rows].astype(np.int64) * len(log.articles)
    user, article = np.divmod(
        pd.unique(offsets[history.owners()] + history.values), len(log.articles)
    )
    ids = log.articles["id"].to_numpy(object)
    return pd.DataFrame({"user": users.dictionary.take(user).to_pandas(), "id": ids[article]})


def _with_clicks_of(log: Log, known: Sequence[Log], history_length: int) -> Log:
    """`log`, which is the last of `known`, with histories from all of those."""
    every = Impressions.concatenate([part.impressions for part in known])
    users = every.users.dictionary_encode().indices.to_numpy().astype(np.int64)
    moments, moment = np.unique(every.times, return_inverse=True)
    user_start = users * len(moments)
    clicks = every.candidates.where(every.labels.values)
    click_keys = (user_start + moment)[clicks.owners()]
    # By article within an impression, since the order of its candidates means nothing.
    order = np.lexsort((clicks.values, click_keys))
    own = slice(len(every) - len(log.impressions), None)
    first, end = np.searchsorted(click_keys[order], [user_start[own], (user_start + moment)[own]])
    kept = np.minimum(end - first, history_length)
    history = Ragged.from_lengths(clicks.values[order][spans(end - kept, kept)], kept)
    impressions = dataclasses.replace(
        log.impressions, history=history, full_history_lengths=end - first
    )
    return dataclasses.replace(log, impressions=impressions)
