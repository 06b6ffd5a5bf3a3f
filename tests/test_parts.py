"""Shipped parts in a config: as they are, copied, subclassed and changed."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ONE_GROUP, Rig, first, ragged, take, tiny_config, with_columns
from mind_files import as_lists
from own_parts import BestMatch

import nnr_jax
from nnr_jax import models
from nnr_jax.models import RECIPES
from nnr_jax.runs.config.resolving import resolve


def program(overrides):
    """The text of all that a seed computes in its first step."""
    setup = nnr_jax.prepare(tiny_config(ONE_GROUP | overrides))

    def first_loss(model, batch):
        return nnr_jax.loss(model, nnr_jax.init(model, 0).params, batch, jax.random.key(0))

    traced = jax.make_jaxpr(first_loss)(setup.model, next(setup.batches()))
    return re.sub(r"0x[0-9a-f]+", "", str(traced))


def subclass(part):
    return type("Mine", (type(part),), {"__module__": __name__})()


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == "dkn" else [pytest.mark.slow]) for name in RECIPES],
)
def test_a_subclass_that_changes_nothing_computes_what_its_parent_does(name):
    recipe = RECIPES[name]
    own = {"news.encoder": subclass(recipe.news), "user.encoder": subclass(recipe.user)}
    assert program(own | {"signals": recipe.signals}) == program({"model": name})


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_dropout_acts_in_both_encoders_and_unused_settings_do_not_act(name):
    settings, plain = resolve(tiny_config({"model": name})), program({"model": name})
    assert {"news.dropout", "user.dropout"} <= settings.in_effect.keys()
    for key in ("news.dropout", "user.dropout"):
        assert program({"model": name, key: 0.37}) != plain, key
    numbers = {
        key: value for key, value in settings.values.items() if key.startswith(("news.", "user."))
    }
    unused = {
        key: 9 for key in numbers if key not in settings.in_effect and not key.endswith("scorer")
    }
    assert program({"model": name, **unused}) == plain


def test_an_instance_a_class_and_a_copy_are_the_shipped_part():
    by_name = resolve(tiny_config({"model": "naml", "user.encoder": "nrms"}))
    for part in (models.NrmsUserEncoder(), models.NrmsUserEncoder, RECIPES["nrms"].user.clone()):
        assert resolve(tiny_config({"model": "naml", "user.encoder": part})) == by_name


@pytest.mark.parametrize("cls", [models.NrmsUserEncoder, type(subclass(models.NrmsUserEncoder()))])
def test_a_constructors_arguments_win_and_the_config_sizes_the_rest(cls):
    user = Rig({"user.encoder": cls(heads=4)}).recommender.parts.user
    assert (type(user), user.heads, user.query_width, user.width) == (cls, 4, 5, 8)


class Doubled(models.NrmsUserEncoder):
    def __call__(self, clicks, mask, **inputs):
        return 2 * super().__call__(clicks, mask, **inputs)


class DoubledStage(models.NrmsUserEncoder):
    def per_user(self, clicks, mask):
        return 2 * super().per_user(clicks, mask)


@pytest.mark.parametrize("part", [Doubled(), DoubledStage()])
def test_a_subclass_may_override_the_call_or_a_stage(part):
    plain, changed = Rig(ONE_GROUP), Rig({"user.encoder": part, **ONE_GROUP})
    log = take(plain.log, range(8))
    np.testing.assert_allclose(
        changed.scores(log, plain.params).values, 2 * plain.scores(log).values, atol=1e-5
    )


class Cosine(nnr_jax.Scorer):
    def per_candidate(self, candidate):
        return candidate / jnp.linalg.norm(candidate, axis=-1, keepdims=True)

    def per_pair(self, user, candidate):
        return (self.per_candidate(user) * candidate).sum(axis=-1)


@pytest.mark.parametrize("scorer", ["dkn", Cosine(), BestMatch()])
def test_late_fusion_takes_any_scorer(scorer):
    rig, plain = (
        Rig({"fusion": "late", "user.scorer": scorer, **ONE_GROUP}),
        Rig({"fusion": "late", **ONE_GROUP}),
    )
    assert set(rig.params) - {"scorer"} == {"embeddings", "news_encoder"}
    log = take(rig.log, range(8))
    scores = rig.scores(log).values
    assert np.isfinite(scores).all()
    assert not np.allclose(scores, plain.scores(log, rig.params).values)


class Repeats(nn.Module):
    def __call__(self, count_in_history):
        return count_in_history


def test_a_scorer_gets_numbers_about_each_pair_in_training_and_in_evaluation():
    rig = Rig({"user.scorer": Repeats()})
    log = take(rig.log, range(40))
    shown = as_lists(log.impressions.candidates)
    histories = [[row[0]] * (number % 3) + row[1:2] for number, row in enumerate(shown)]
    log = with_columns(log, history=ragged(histories))
    expected = [
        [history.count(article) for article in row]
        for history, row in zip(histories, shown, strict=True)
    ]
    assert as_lists(rig.scores(log)) == expected
    batch = first(next(rig.sampler(log, 40).epoch([0], 1))).batch
    for users, pairs in zip(batch.users, batch.pairs, strict=True):
        counts = (
            (users.clicks[pairs.users] == pairs.candidates[:, None]) & users.mask[pairs.users]
        ).sum(axis=1)
        has_feature = pairs.features["count_in_history"] > 0
        assert (counts == pairs.features["count_in_history"])[has_feature].all()
    assert any(pairs.features["count_in_history"].any() for pairs in batch.pairs)


@pytest.mark.parametrize("name", ["tanr", "miner"])
def test_memory_follows_the_articles_and_not_their_product_with_the_categories(name):
    count = 2000
    articles = pd.DataFrame(
        {"id": range(count), "title": "same", "category": np.arange(count).astype(str)}
    )
    rows = pd.DataFrame(
        {"article": range(count), "clicked": np.arange(count) % 2, "user": np.arange(count) // 2}
    )
    rows["time"] = pd.Timestamp("2024-05-01") + pd.to_timedelta(rows["user"], "min")
    rows["history"] = ((2 * rows["user"] + 2) % count).astype(str)
    setup = nnr_jax.prepare(
        tiny_config({"model": name}), nnr_jax.from_frames(articles, rows, quiet=True)
    )
    assert setup.recommender.category_count > 1500
    assert sum(array.nbytes for array in jax.tree.leaves(setup.model.catalogue)) < 100 * count
