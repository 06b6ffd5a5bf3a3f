"""Holds out the end of a training log for validation."""

import numpy as np

# A last day with less than this share of an average earlier day is a sliver.
SLIVER = 0.1
HELD_OUT_SHARE = 0.1


def held_out(times: np.ndarray) -> np.ndarray:
    """Marks the last calendar day, or the last tenth where that day is all there is or a sliver."""
    days = times.astype("datetime64[D]")
    _, sizes = np.unique(days, return_counts=True)
    if len(sizes) > 1 and sizes[-1] >= SLIVER * sizes[:-1].mean():
        return days == days.max()
    count = max(1, round(HELD_OUT_SHARE * len(times)))
    return times >= np.sort(times)[-count]
