"""Click histories for logs that have none."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from nnr_jax.data.folder import Folder
from nnr_jax.data.ragged import Ragged, spans
from nnr_jax.data.tables import Impressions


def with_earlier_clicks(folders: Sequence[Folder], history_length: int) -> list[Folder]:
    """Each impression gets its user's clicks of strictly earlier times. Articles must be shared.

    A log draws on itself and on the logs before it, so test clicks never reach training.
    """
    return [
        _with_clicks_of(folder, folders[:count], history_length)
        for count, folder in enumerate(folders, 1)
    ]


def _with_clicks_of(folder: Folder, known: Sequence[Folder], history_length: int) -> Folder:
    """`folder` is the last of `known`."""
    log = Impressions.concatenate([it.impressions for it in known])
    users = log.users.dictionary_encode().indices.to_numpy().astype(np.int64)
    moments, moment = np.unique(log.times, return_inverse=True)
    user_start = users * len(moments)
    clicks = log.candidates.where(log.labels.values)
    click_keys = (user_start + moment)[clicks.owners()]
    # By article within an impression, since the order of its candidates means nothing.
    order = np.lexsort((clicks.values, click_keys))
    own = slice(len(log) - len(folder.impressions), None)
    first, end = np.searchsorted(click_keys[order], [user_start[own], (user_start + moment)[own]])
    kept = np.minimum(end - first, history_length)
    history = Ragged.from_lengths(clicks.values[order][spans(end - kept, kept)], kept)
    changes = {"history": history, "full_history_lengths": end - first}
    return dataclasses.replace(
        folder, impressions=dataclasses.replace(folder.impressions, **changes)
    )
