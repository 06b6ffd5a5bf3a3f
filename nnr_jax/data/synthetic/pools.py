"""Draws words, entities or articles by popularity, from one topic or from all."""

import numpy as np

ANY_TOPIC = -1
TRIES_ON_TOPIC = 8


class Pool:
    """Item `first + i` has the topic `i % topics` and the weight `(i + offset) ** -decay`."""

    def __init__(self, size: int, topics: int, offset: float, decay: float, first: int = 0) -> None:
        items = np.arange(size)
        weights = (items + offset) ** -decay
        # One running total of weights, over [0, 1) for any topic and [t + 1, t + 2) for topic t.
        members = [items, *(items[topic::topics] for topic in range(topics))]
        self._items = first + np.concatenate(members)
        self._totals = np.concatenate(
            [n + np.cumsum(weights[rows]) / weights[rows].sum() for n, rows in enumerate(members)]
        )
        self.size, self.first = size, first

    def draw(self, topics: np.ndarray, random: np.random.Generator) -> np.ndarray:
        found = np.searchsorted(self._totals, topics + 1 + random.random(len(topics)))
        return self._items[found.clip(max=len(self._items) - 1)]

    def draw_distinct(
        self, topics: np.ndarray, owners: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """No owner gets an item twice. A repeat is drawn again, and in the end uniformly."""
        items, unsettled, tries = self.draw(topics, random), np.arange(len(topics)), 1
        while len(unsettled):
            keys = owners[unsettled].astype(np.int64) * self.size + items[unsettled]
            repeats = np.delete(unsettled, np.unique(keys, return_index=True)[1])
            if (tries := tries + 1) <= TRIES_ON_TOPIC:
                items[repeats] = self.draw(topics[repeats], random)
            else:
                items[repeats] = self.first + random.integers(self.size, size=len(repeats))
            unsettled = unsettled[np.isin(owners[unsettled], owners[repeats])]
        return items


def sometimes(topics: np.ndarray, rate: float, random: np.random.Generator) -> np.ndarray:
    """Each topic with probability `rate`, and otherwise any."""
    return np.where(random.random(len(topics)) < rate, topics, ANY_TOPIC)
