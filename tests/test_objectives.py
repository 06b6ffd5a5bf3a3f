import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nnr_jax.objectives import OBJECTIVES, Mix, cross_entropy, supervised_contrastive

# Two impressions, of two clicks and of one. Each row is a click's odds, then its negatives'.
ODDS = jnp.array([[[2.0, 1, 1], [3, 2, 1]], [[1, 3, 4], [99, 5, 7]]])
LABELS = jnp.broadcast_to(jnp.array([True, False, False]), ODDS.shape)
MASK = jnp.ones(ODDS.shape, bool).at[1, 1].set(False)


def test_ce_puts_each_click_against_its_own_negatives():
    expected = -(math.log(2 / 4) + math.log(3 / 6) + math.log(1 / 8)) / 3
    assert cross_entropy(jnp.log(ODDS), LABELS, mask=MASK) == pytest.approx(expected)


def test_scl_averages_over_clicks_and_then_impressions():
    # A temperature of a half squares the odds.
    expected = -((math.log(4 / 20) + math.log(9 / 20)) / 2 + math.log(1 / 26)) / 2
    loss = supervised_contrastive(jnp.log(ODDS), LABELS, mask=MASK, temperature=0.5)
    assert loss == pytest.approx(expected)


def test_the_mix_has_the_temperature_in_its_contrastive_part_alone():
    plain = -(math.log(2 / 4) + math.log(3 / 6) + math.log(1 / 8)) / 3
    contrastive = -((math.log(4 / 20) + math.log(9 / 20)) / 2 + math.log(1 / 26)) / 2
    loss = Mix(scl_weight=0.25)(jnp.log(ODDS), LABELS, mask=MASK, temperature=0.5)
    assert loss == pytest.approx(0.75 * plain + 0.25 * contrastive)


def test_bce_judges_each_candidate_alone():
    clicks, negatives = [2 / 3, 3 / 4, 1 / 2], [1 / 2, 1 / 2, 1 / 3, 1 / 2, 1 / 4, 1 / 5]
    expected = -math.log(math.prod(clicks + negatives)) / 9
    assert OBJECTIVES["bce"](jnp.log(ODDS), LABELS, mask=MASK) == pytest.approx(expected)


def test_bpr_puts_each_click_against_one_negative_at_a_time():
    expected = -math.log(math.prod([2 / 3, 2 / 3, 3 / 5, 3 / 4, 1 / 4, 1 / 5])) / 6
    assert OBJECTIVES["bpr"](jnp.log(ODDS), LABELS, mask=MASK) == pytest.approx(expected)


def test_with_one_click_the_losses_agree():
    arguments, mask = (jnp.log(ODDS), LABELS), MASK.at[0, 1].set(False)
    expected = cross_entropy(*arguments, mask=mask)
    assert supervised_contrastive(*arguments, mask=mask) == pytest.approx(float(expected))


@pytest.mark.parametrize("objective", OBJECTIVES.values())
def test_padding_changes_nothing_and_gets_no_gradient(objective):
    def pad(array, value):
        return jnp.pad(array, ((0, 2), (0, 1), (0, 0)), constant_values=value)

    loss, gradient = jax.value_and_grad(objective)(
        pad(ODDS, jnp.inf), pad(LABELS, True), mask=pad(MASK, False)
    )
    assert loss == pytest.approx(float(objective(ODDS, LABELS, mask=MASK)))
    np.testing.assert_array_equal(gradient[~pad(MASK, False)], 0)


@pytest.mark.parametrize("objective", OBJECTIVES.values())
def test_large_half_precision_scores_stay_finite(objective):
    loss = objective((600 * ODDS).astype(jnp.float16), LABELS, mask=MASK, temperature=0.01)
    assert loss.dtype == jnp.float32
    assert np.isfinite(loss)
