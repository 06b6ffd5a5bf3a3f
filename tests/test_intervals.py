import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nnr_jax.studies.statistics import Difference, Sample, difference

USERS = np.repeat(np.arange(60), np.arange(60) % 5 + 1)


def sample(values, seeds=None):
    """From `[seeds, impressions]`."""
    seed, impression = np.indices(values.shape).reshape(2, -1)
    seed = seed if seeds is None else np.array(seeds)[seed]
    return Sample.of(
        pd.DataFrame({"seed": seed, "user": USERS[impression], "auc": values.ravel()}), "auc"
    )


def simulated_pair(random, seeds, effect, seed_spread, user_spread):
    """Users differ much in how easy they are, and a little in which model suits them."""
    easy = random.normal(0.6, 0.2, len(USERS))

    def model(gain):
        suits = random.normal(0, user_spread, 60)[USERS]
        luck = random.normal(0, seed_spread, (seeds, 1))
        return sample(easy + gain + suits + luck + random.normal(0, 0.02, (seeds, len(USERS))))

    return [(1, model(effect)), (-1, model(0))]


@pytest.mark.parametrize(
    ("seeds", "seed_spread", "user_spread"),
    [(2, 0.02, 0.02), (5, 0.03, 0), (5, 0, 0.05), (5, 0.005, 0.02)],
)
def test_without_an_effect_the_error_rate_is_kept(seeds, seed_spread, user_spread):
    random, trials, rate = np.random.default_rng(0), 300, 0.1
    pairs = (simulated_pair(random, seeds, 0, seed_spread, user_spread) for _ in range(trials))
    errors = sum(difference(pair, rate, margin=0).verdict != "undecided" for pair in pairs)
    assert 0 < errors <= stats.binom.ppf(0.99, trials, rate)


@pytest.mark.parametrize(
    ("effect", "verdict"), [(0.02, "better"), (-0.02, "worse"), (0, "equivalent")]
)
def test_a_planted_effect_is_found(effect, verdict):
    random = np.random.default_rng(0)
    pairs = (simulated_pair(random, 5, effect, 0.002, 0.005) for _ in range(50))
    assert sum(difference(pair, 0.05, margin=0.01).verdict == verdict for pair in pairs) >= 45


def test_with_seeds_as_the_only_source_it_is_the_paired_t_interval():
    one, other = np.array([0.61, 0.66, 0.62, 0.7]), np.array([0.6, 0.62, 0.62, 0.65])
    terms = [
        (w, sample(np.tile(means[:, None], len(USERS)))) for w, means in ((1, one), (-1, other))
    ]
    found = difference(terms, 0.05, margin=0)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(one, other).confidence_interval()
    )


def test_other_seeds_are_not_paired():
    values = np.tile(np.array([[0.6], [0.7], [0.8]]), len(USERS))
    found = difference([(1, sample(values)), (-1, sample(values, seeds=[3, 4, 5]))], 0.05, margin=0)
    assert found.high == pytest.approx(stats.t.isf(0.025, 2) * np.sqrt(2 * 0.01 / 3))


def test_one_seed_decides_nothing():
    terms = simulated_pair(np.random.default_rng(0), 1, 0.5, 0, 0)
    assert difference(terms, 0.05, margin=0.9).verdict == "undecided"


def test_a_difference_within_the_margin_is_equivalent_even_if_it_is_not_zero():
    assert Difference(0.002, 0.001, 0.003, margin=0.005).verdict == "equivalent"
    assert Difference(0.004, 0.001, 0.007, margin=0.005).verdict == "better"
