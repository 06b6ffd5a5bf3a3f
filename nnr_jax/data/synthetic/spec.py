"""What to generate, and the distributions measured on MINDsmall."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Spec:
    """Each article has a topic, and users click on the topics that they like.

    `signal` lists where a topic shows: "text", "categories" or "entities". With `order`, a user's
    history is one topic and then another, and only the later one is still clicked. Without
    `popularity`, all articles are equally likely, so that an article's identity gives nothing away.
    With `trends`, each candidate rises and fades within a day, and has an appeal of its own.
    """

    train_impressions: int
    test_impressions: int
    users: int
    articles: int
    words: int = 36_000
    entities: int = 30_000
    topics: int = 33
    word_width: int = 300
    signal: tuple[str, ...] = ("text", "categories", "entities")
    order: bool = False
    popularity: bool = True
    seed: int = 0
    # It stays out of the text that generated files carry, so that other sizes keep their bytes.
    trends: bool = dataclasses.field(default=False, repr=False)

    def variant(self, seed: int, scale: int) -> "Spec":
        return dataclasses.replace(
            self,
            train_impressions=scale * self.train_impressions,
            test_impressions=scale * self.test_impressions,
            users=scale * self.users,
            seed=seed,
        )


SIZES = {
    "demo": Spec(
        train_impressions=6_000,
        test_impressions=1_500,
        users=5_000,
        articles=12_000,
        words=1_200,
        entities=600,
        topics=12,
        word_width=32,
        signal=("text", "entities"),
    ),
    "small": Spec(156_965, 73_152, users=50_000, articles=54_000),
    "large": Spec(2_232_748, 376_471, users=711_222, articles=107_000, words=60_000),
}
SIZES["trends"] = dataclasses.replace(SIZES["demo"], articles=3_000, users=1_000, trends=True)

# Quantile → value. Counts are the floor of a linear interpolation.
Quantiles = dict[float, float]
HISTORY_LENGTH: Quantiles = {
    **{0: 0, 0.02: 1, 0.09: 4, 0.3: 9.5, 0.5: 18.5, 0.65: 29, 0.8: 49},
    **{0.9: 78, 0.96: 125, 0.99: 202, 0.999: 380, 1: 559},
}
CANDIDATES: Quantiles = {
    **{0: 2, 0.1: 4.5, 0.3: 12, 0.5: 24.5, 0.7: 43, 0.8: 59},
    **{0.9: 91, 0.96: 125, 0.99: 164, 0.999: 240, 1: 277},
}
CLICKS: Quantiles = {0: 1, 0.73: 2, 0.88: 3, 0.945: 4, 0.987: 6, 0.993: 7, 0.999: 11, 1: 19}
TITLE_LENGTH: Quantiles = {
    **{0: 2, 0.008: 5, 0.05: 7, 0.105: 8, 0.29: 10, 0.53: 12, 0.73: 14},
    **{0.86: 16, 0.905: 17, 0.97: 20, 0.99: 22.5, 0.998: 28, 1: 31},
}
ABSTRACT_LENGTH: Quantiles = {0: 0, 0.05: 1, 0.25: 15, 0.5: 24, 0.75: 40, 0.95: 85, 1: 145}
TITLE_ENTITIES: Quantiles = {0: 0, 0.4: 1, 0.79: 2, 0.95: 3, 0.99: 4, 1: 5}


def counts(quantiles: Quantiles, shares: np.ndarray) -> np.ndarray:
    return np.interp(shares, list(quantiles), list(quantiles.values())).astype(np.int64)


def even_shares(size: int, random: np.random.Generator) -> np.ndarray:
    """Uniform numbers without sampling noise, so that a log's statistics hold at any seed."""
    return (random.permutation(size) + 0.5) / size
