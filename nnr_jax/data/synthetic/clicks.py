"""Synthetic users and what they click."""

import dataclasses

import numpy as np

from nnr_jax.data.ragged import Ragged
from nnr_jax.data.synthetic import spec as specs
from nnr_jax.data.synthetic.pools import ANY_TOPIC, Pool, sometimes
from nnr_jax.data.synthetic.spec import Spec

# Six days of training data and one of test data, as in MIND.
DAY_SHARES = np.array([0.09, 0.1, 0.21, 0.21, 0.2, 0.19])
TEST_DAY = len(DAY_SHARES)
ON_TOPIC = 0.85
NEW_EACH_DAY = 0.04
DAYS_ON_SHOW = 2
ORDERED_HISTORY = 20
SECONDS_A_DAY = 24 * 3600


@dataclasses.dataclass(frozen=True)
class Shown:
    users: np.ndarray
    candidates: Ragged
    labels: np.ndarray
    seconds: np.ndarray


class Audience:
    """Histories are drawn from the older articles, and candidates from those of the last days."""

    def __init__(self, spec: Spec, random: np.random.Generator) -> None:
        self._spec = spec
        daily = spec.topics * max(1, round(NEW_EACH_DAY * spec.articles / spec.topics))
        old = spec.articles - (TEST_DAY + DAYS_ON_SHOW) * daily
        old -= old % spec.topics
        if old < spec.topics:
            raise ValueError(f"{spec.topics} topics need {10 * spec.topics} articles or more")
        self._on_show = [
            Pool(
                DAYS_ON_SHOW * daily,
                spec.topics,
                daily / 18,
                2.2 * spec.popularity,
                first=old + day * daily,
            )
            for day in range(TEST_DAY + 1)
        ]
        self.test_day_only = range(
            self._on_show[-1].first + (DAYS_ON_SHOW - 1) * daily, spec.articles
        )

        first = random.integers(spec.topics, size=spec.users)
        second = (first + random.integers(1, spec.topics, size=spec.users)) % spec.topics
        self._interests = np.column_stack([first, second])
        lengths = specs.counts(specs.HISTORY_LENGTH, specs.even_shares(spec.users, random))
        lengths = lengths.clip(max=old // 4)
        if spec.order:
            # Equal halves that a model sees whole, or counting the topics would tell their order.
            lengths = lengths.clip(max=ORDERED_HISTORY) // 2 * 2
        slots = Ragged.from_lengths(np.empty(0), lengths)
        owners = slots.owners()
        later = slots.positions() >= lengths[owners] // 2
        interest = later.astype(int) if spec.order else random.integers(2, size=len(owners))
        topics = sometimes(self._interests[owners, interest], ON_TOPIC, random)
        archive = Pool(old, spec.topics, offset=old / 50, decay=2.48 * spec.popularity)
        self.histories = slots.with_values(archive.draw_distinct(topics, owners, random))
        activity = random.exponential(size=spec.users)
        self._activity = activity / activity.sum()

    def show(self, count: int, day: int, random: np.random.Generator) -> Shown:
        pool = self._on_show[day]
        users = random.choice(self._spec.users, count, p=self._activity)
        shares = specs.even_shares(count, random)
        sizes = specs.counts(specs.CANDIDATES, shares).clip(max=max(2, pool.size // 4))
        # Longer lists tend to get more clicks.
        click_shares = (np.argsort(np.argsort(shares + random.normal(0, 0.3, count))) + 0.5) / count
        clicks = specs.counts(specs.CLICKS, click_shares).clip(max=sizes - 1)
        slots = Ragged.from_lengths(np.empty(0), sizes)
        owners = slots.owners()
        labels = slots.positions() < clicks[owners]
        interests = self._interests[users[owners]]
        if self._spec.order:
            topics = np.where(labels, interests[:, 1], interests[:, 0])
        else:
            liked = interests[np.arange(len(owners)), random.integers(2, size=len(owners))]
            topics = np.where(labels, sometimes(liked, ON_TOPIC, random), ANY_TOPIC)
        articles = pool.draw_distinct(topics, owners, random)
        order = np.argsort(owners + random.random(len(owners)))
        seconds = random.integers(SECONDS_A_DAY, size=count)
        return Shown(users, slots.with_values(articles[order]), labels[order], seconds)
