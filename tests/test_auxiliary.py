"""Auxiliary losses: TANR's, MINER's, and those of a user's own parts."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Rig, first, take, tiny_config, with_four_non_clicks
from own_parts import mean

import nnr_jax
from nnr_jax.models import MinerUserEncoder, TanrNewsEncoder
from nnr_jax.models.embeddings import Tokens
from nnr_jax.training.step import loss


def sown(module, params, *inputs, method=None):
    _, found = module.apply({"params": params}, *inputs, method=method, mutable=["losses"])
    ((values,),) = found["losses"].values()
    return values


def test_tanrs_loss_is_the_weighted_cross_entropy_of_the_category():
    news, words = (
        TanrNewsEncoder(width=4, category_count=3),
        Tokens(jnp.ones((2, 3, 5)), jnp.ones((2, 3), bool)),
    )
    inputs = ({"title": words}, jnp.array([[1], [2]]))
    params = news.init(jax.random.key(0), *inputs, method="per_article")["params"]
    params["topics"] = {"kernel": jnp.zeros((4, 3)), "bias": jnp.log(jnp.array([1.0, 2, 5]))}
    expected = [0.2 * math.log(8 / 2), 0.2 * math.log(8 / 5)]
    np.testing.assert_allclose(
        sown(news, params, *inputs, method="per_article"), expected, rtol=1e-6
    )


def test_miners_loss_is_the_weighted_mean_cosine_of_its_interests():
    user = MinerUserEncoder(width=2, interests=2, category_count=1, disagreement_weight=0.8)
    # Each interest is all of one click. Their cosine is 3/5, and each has 1 with itself.
    clicks, logits = jnp.array([[[2.0, 0], [3, 4]]]), 99 * jnp.eye(2)[None]
    state = (clicks, clicks, logits, jnp.ones((1, 2), bool), jnp.zeros((1, 2), int))

    def attend(module):
        return module.per_pair(state, jnp.ones((1, 2)), {"category_index": jnp.zeros((1, 1), int)})

    params = user.init(jax.random.key(0), method=attend)["params"]
    assert sown(user, params, method=attend) == pytest.approx(0.8 * (1 + 1 + 2 * 3 / 5) / 4)


class Titles(nn.Module):
    weight: float

    def __call__(self, words, mask):
        self.sow("losses", "length", self.weight * mask.sum(axis=1))
        return mean(words, mask)


class TimedTitles(Titles):
    def __call__(self, words, mask, time):
        return super().__call__(words, mask)


class Clicks(nn.Module):
    weight: float

    def __call__(self, clicks, mask):
        self.sow("losses", "length", self.weight * mask.sum(axis=1))
        return mean(clicks, mask)


class AwareClicks(Clicks):
    def __call__(self, clicks, mask, candidate):
        return super().__call__(clicks, mask)


class Pairs(nn.Module):
    weight: float

    def __call__(self, clicks, mask, candidate):
        self.sow("losses", "length", self.weight * mask.sum(axis=1))
        return (mean(clicks, mask) * candidate).sum(axis=-1)


@pytest.mark.parametrize(
    ("key", "part", "over"),
    [
        ("news.encoder", Titles, "mentions"),
        ("news.encoder", TimedTitles, "mentions"),
        ("user.encoder", Clicks, "users"),
        ("user.encoder", AwareClicks, "pairs"),
        ("user.scorer", Pairs, "pairs"),
    ],
)
def test_a_parts_loss_is_averaged_over_its_real_rows(key, part, over):
    def total(weight):
        rig = Rig({"model": "naml", "news.views": ("title",), key: part(weight)})
        log = take(with_four_non_clicks(rig.log), range(20))
        sampler = rig.sampler(log)
        batch = first(sampler.stack([next(sampler.draws(0, 1))], sampler.shapes.overflow))
        return log, jax.jit(loss)(rig.on(sampler), rig.params, batch)

    (log, weighted), (_, plain) = total(1.0), total(0.0)
    shown, labels = log.impressions.candidates, log.impressions.labels
    clicks, history = labels.count(labels.values), log.impressions.history
    # Each click brings the impression's four non-clicks.
    sampled = np.repeat(shown.values, np.where(labels.values, 1, clicks[shown.owners()]))
    lengths = (log.articles.fields["title"] != 0).sum(axis=1)
    expected = {
        "mentions": lengths[np.concatenate([history.values, sampled])].mean(),
        "users": history.lengths.mean(),
        "pairs": np.average(history.lengths, weights=clicks),
    }
    assert weighted - plain == pytest.approx(expected[over], rel=1e-5)


def test_one_number_is_refused_since_padding_would_count_in_it():
    class Averaged(nn.Module):
        def __call__(self, clicks, mask):
            self.sow("losses", "size", (clicks**2).mean())
            return mean(clicks, mask)

    with pytest.raises(nnr_jax.InputError, match=r"user encoder's loss 'size' .* for each row"):
        nnr_jax.prepare(tiny_config({"user.encoder": Averaged()}))
