"""Numbers about a pair of a user and a candidate. A scorer asks for one by naming it."""

from collections.abc import Callable, Iterable

import numpy as np

from nnr_jax.data.ragged import Ragged


def count_among(history: Ragged, candidates: Ragged) -> np.ndarray:
    """How often each value of `candidates` occurs in the same row of `history`."""
    span = 1 + max(history.values.max(initial=0), candidates.values.max(initial=0))
    clicked, shown = (
        rows.owners().astype(np.int64) * span + rows.values for rows in (history, candidates)
    )
    clicked.sort()
    return np.searchsorted(clicked, shown, "right") - np.searchsorted(clicked, shown, "left")


# Each takes a log's histories and candidates, and gives a number for each candidate.
PAIR_FEATURES: dict[str, Callable[[Ragged, Ragged], np.ndarray]] = {"count_in_history": count_among}


def pair_features(names: Iterable[str], history: Ragged, candidates: Ragged) -> dict[str, Ragged]:
    """The named features in fp32, lined up with the candidates."""
    return {
        name: candidates.with_values(PAIR_FEATURES[name](history, candidates).astype(np.float32))
        for name in names
    }
