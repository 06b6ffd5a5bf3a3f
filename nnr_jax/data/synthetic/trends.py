"""Synthetic articles that rise and fade, so that signals have something to find."""

import numpy as np

from nnr_jax.data.ragged import Ragged
from nnr_jax.data.synthetic.clicks import DAYS_ON_SHOW, SECONDS_A_DAY, Audience, Shown
from nnr_jax.data.synthetic.spec import Spec

# An article is shown most at this age. Its appeal fades by a factor of e in the second span.
PEAK_SECONDS, FADING_SECONDS = 2 * 3600, 6 * 3600
CANDIDATES = 10
# What an article's own appeal, and a topic that the user likes, add to the logit of a click.
APPEAL_SPREAD, LIKING = 1.0, 1.0


class TrendingAudience(Audience):
    """Users who see what is new, and click one article by its appeal, its age and its topic.

    No text tells an article's appeal. Only its earlier clicks do.
    """

    def __init__(self, spec: Spec, random: np.random.Generator) -> None:
        super().__init__(spec, random)
        first, last = self._on_show[0], self._on_show[-1]
        self._articles = np.arange(first.first, last.first + last.size)
        daily = first.size // DAYS_ON_SHOW
        days = (self._articles - first.first) // daily - (DAYS_ON_SHOW - 1)
        self._published = (days + random.random(len(days))) * SECONDS_A_DAY
        self._appeal = random.normal(0, APPEAL_SPREAD, len(days))

    def show(self, count: int, day: int, random: np.random.Generator) -> Shown:
        users = random.choice(self._spec.users, count, p=self._activity)
        seconds = random.integers(SECONDS_A_DAY, size=count)
        ages = (day * SECONDS_A_DAY + seconds)[:, None] - self._published
        peaks = ages.clip(min=1) / PEAK_SECONDS
        exposure = np.where(ages > 0, np.log(peaks) - peaks, -np.inf)
        # The largest of some logits plus Gumbel noise are a draw from their softmax.
        shown = np.argsort(-exposure - random.gumbel(size=ages.shape))[:, :CANDIDATES]
        shown = random.permuted(shown, axis=1)
        topics = self._articles[shown] % self._spec.topics
        is_liked = (topics[:, :, None] == self._interests[users, None]).any(axis=2)
        fading = np.take_along_axis(ages, shown, axis=1) / FADING_SECONDS
        logits = self._appeal[shown] - fading + LIKING * is_liked + random.gumbel(size=shown.shape)
        labels = logits == logits.max(axis=1, keepdims=True)
        lists = Ragged.from_lengths(self._articles[shown].ravel(), np.full(count, CANDIDATES))
        return Shown(users, lists, labels.ravel(), seconds)
