"""The few shapes that training batches are padded to."""

import dataclasses

import numpy as np

# In standard deviations of a batch's needs. Some 97% of batches fit the first rung.
USUAL_MARGIN, ROOMY_MARGIN = 3, 6
ROW_MULTIPLE = 8


@dataclasses.dataclass(frozen=True)
class Ladder:
    usual: np.ndarray
    roomy: np.ndarray

    @classmethod
    def fit(cls, needs: np.ndarray) -> "Ladder":
        """From the tight shapes of some batches, one to a row."""
        # A freak batch gets a shape of its own, and must not widen all the others.
        needs = np.minimum(needs, 3 * np.median(needs, axis=0) + ROW_MULTIPLE)
        mean, spread = needs.mean(axis=0), needs.std(axis=0) + 1
        return cls(_round_up(mean + USUAL_MARGIN * spread), _round_up(mean + ROOMY_MARGIN * spread))

    def shape_for(self, need: np.ndarray) -> np.ndarray:
        """The usual shape, or the roomy one with whatever still overflows doubled until it fits."""
        if (need <= self.usual).all():
            return self.usual
        return doubled_to_fit(self.roomy, need)


def doubled_to_fit(size: np.ndarray, need: np.ndarray) -> np.ndarray:
    return size << np.ceil(np.log2(np.maximum(need / size, 1))).astype(int)


def _round_up(rows: np.ndarray) -> np.ndarray:
    return ROW_MULTIPLE * np.ceil(rows / ROW_MULTIPLE).astype(int)
