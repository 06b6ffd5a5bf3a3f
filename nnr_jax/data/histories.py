"""Click histories for logs that have none."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from nnr_jax.data.log import Log
from nnr_jax.data.ragged import Ragged, spans
from nnr_jax.data.tables import Impressions


def with_earlier_clicks(logs: Sequence[Log], history_length: int) -> list[Log]:
    """The logs, with each user's strictly earlier clicks as histories. They must share articles.

    A log draws on itself and on the logs before it, so test clicks never reach training.
    """
    return [_with_clicks_of(log, logs[:count], history_length) for count, log in enumerate(logs, 1)]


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
