"""What training draws on: `train.negatives_from`, `data.fraction` and `train.init_from`."""

import collections
import dataclasses
import shutil

import chex
import jax
import numpy as np
import pytest
from helpers import ONE_GROUP, Rig, assert_same_run, fail, on_call, tiny_config, tiny_data
from mind_files import TINY

import nnr_jax
from nnr_jax.data.readers import ParseOptions
from nnr_jax.data.split import share_of
from nnr_jax.training import replicas

pytestmark = pytest.mark.xdist_group("runs")
SETTINGS = {"seeds": (0, 1), "train.learning_rate": 0.03, **ONE_GROUP}


def train(workdir=None, quiet=True, **settings):
    return nnr_jax.train(tiny_config(SETTINGS | settings), workdir, quiet=quiet)


def the_click_itself(clicked):
    return clicked


def most_viewed(clicked, articles, random):
    return random.choice(articles["views"].nlargest(40).index, len(clicked))


def drawn(source, **settings):
    """The training log, and each negative's impression and article over many draws."""
    rig = Rig({"train.negatives_from": source, "train.negatives": 50, **settings})
    shown, rows = rig.log.impressions, np.arange(len(rig.log.impressions))
    clicked = shown.candidates.where(shown.labels.values)
    articles = rig.setup.sampler.negatives.draw(rows, clicked, np.random.default_rng(0))
    return rig.log, list(zip(np.repeat(clicked.owners(), 50), articles.ravel(), strict=True))


@pytest.mark.parametrize("source", ["catalogue", "recent", most_viewed, the_click_itself])
def test_a_users_own_clicks_are_never_negatives(source):
    log, negatives = drawn(source)
    uncut = tiny_data().logs(ParseOptions(history_length=1000))["train"]
    shown, ids, read = uncut.impressions, uncut.articles["id"], collections.defaultdict(set)
    assert shown.history.lengths.max() > log.impressions.history.lengths.max()
    users = shown.users.to_pylist()
    for row, user in enumerate(users):
        read[user] |= {*ids[shown.history[row]], *ids[shown.candidates[row][shown.labels[row]]]}
    assert not [row for row, drawn in negatives if log.articles.ids[drawn] in read[users[row]]]


def test_each_source_draws_from_its_own_articles():
    log, negatives = drawn("catalogue")
    assert {article for _, article in negatives} == set(range(len(log.articles)))
    assert len({article for _, article in drawn(most_viewed)[1]}) == 40

    shown, (_, negatives) = log.impressions, drawn("recent", **{"train.recent_impressions": 5})
    in_order, checked = np.argsort(shown.times, kind="stable"), []
    for row, article in negatives:
        earlier = in_order[shown.times[in_order] < shown.times[row]][-5:]
        others = earlier[log.user_ids[earlier] != log.user_ids[row]]
        checked += [article in shown.candidates.take(others).values] if len(others) > 3 else []
    assert len(checked) > len(negatives) / 2
    assert np.mean(checked) > 0.99  # The rest had ten proposals that the user has read.


def test_a_seeds_negatives_are_its_own_whatever_runs_beside_it():
    sampler = Rig({"train.negatives_from": "recent"}).setup.sampler
    alone, beside = next(sampler.epoch([3], 1)), next(sampler.epoch([0, 3], 1))
    chex.assert_trees_all_equal(
        jax.tree.map(lambda array: array[0], alone), jax.tree.map(lambda array: array[1], beside)
    )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("popular", "choose from: impression, catalogue, recent"),
        (lambda clicked: clicked[:1], "a row of `articles` for each click"),
        (lambda clicked: clicked - 10**6, "whole numbers from 0"),
        (lambda clicked, articles: articles["id"][clicked], "whole numbers from 0"),
        (lambda history: history, "failed .*history"),
    ],
)
def test_a_wrong_source_is_refused(source, cause):
    with pytest.raises(nnr_jax.InputError, match=cause):
        Rig({"train.negatives_from": source})


def test_fractions_are_nested_whatever_the_order_and_leave_the_other_splits():
    setups = [Rig({"data.fraction": share}).setup for share in (0.25, 0.5, 1)]
    ids = [set(setup.logs["train"].impressions.ids.to_pylist()) for setup in setups]
    assert list(map(len, ids)) == [24, 48, 97]
    assert ids[0] < ids[1] < ids[2]
    assert len({len(setup.logs["valid"].impressions) for setup in setups}) == 1
    assert setups[0].vocabularies["users"].size < setups[2].vocabularies["users"].size
    backwards = tiny_data().logs(ParseOptions())["train"].select(np.arange(97)[::-1])
    assert set(share_of(backwards, 0.25).impressions.ids.to_pylist()) == ids[0]
    with pytest.raises(nnr_jax.InputError, match="at most 1"):
        Rig({"data.fraction": 50})


@pytest.fixture(scope="module")
def source():
    return train()


def test_each_seed_starts_from_its_namesake_or_else_from_the_best(source):
    settings = {"train.validate_untrained": True, "train.epochs": 0, "seeds": (1, 7)}
    started = train(**settings, **{"train.init_from": source})
    expected = source.frame().loc[[1, source.ranker().seed]]
    np.testing.assert_allclose(started.frame(), expected, atol=1e-6)
    assert not started.overlaps


def test_on_another_log_rows_go_by_token_and_what_differs_is_named(source, capsys):
    other = dataclasses.replace(TINY, seed=TINY.seed + 1)
    changes = {"train.init_from": source, "user.encoder": "naml", "data.fraction": 0.1}
    setup = nnr_jax.prepare(tiny_config(changes, other), quiet=False)
    printed = capsys.readouterr().out
    params, theirs = jax.jit(nnr_jax.init)(setup.model, 1).params, source.ranker(1).params
    ours, known = setup.vocabularies["words"], Rig().vocabularies["words"]
    shared = sorted(set(ours.trained) & set(known.trained))
    assert shared
    assert ours.encode(shared)[0].tolist() != known.encode(shared)[0].tolist()
    np.testing.assert_array_equal(
        params["embeddings"]["words"][ours.encode(shared)[0]],
        theirs["embeddings"]["words"][known.encode(shared)[0]],
    )
    chex.assert_trees_all_equal(params["news_encoder"], theirs["news_encoder"])
    assert "none that fit: user_encoder\n" in printed
    assert "not used: user_encoder\n" in printed


def test_it_resumes_exactly_after_the_source_has_moved_but_not_from_another(
    source, tmp_path, monkeypatch
):
    whole = train(**{"train.init_from": source})
    on_call(monkeypatch, replicas, "step_all", 6, fail(RuntimeError("crash")))
    with pytest.raises(RuntimeError, match="crash"):
        train(tmp_path / "run", **{"train.init_from": source, "train.checkpoint_minutes": 0})
    moved = shutil.copytree(source, tmp_path / "moved")
    assert_same_run(train(tmp_path / "run", **{"train.init_from": moved}), whole)
    for other in (whole, None):
        with pytest.raises(nnr_jax.InputError, match="holds a different run"):
            train(tmp_path / "run", **{"train.init_from": other})
    assert len(nnr_jax.report([source, whole]).results["name"].unique()) == 2


@pytest.mark.slow
def test_what_the_source_had_trained_on_counts_as_an_overlap():
    paths = tiny_config().data
    leaky = train(
        **{"data.train": (paths.train, paths.test), "data.test": None, "data.valid": None}
    )
    run = train(**{"train.init_from": leaky})
    assert "for the run of train.init_from" in run.overlaps[0]
    assert "are also training impressions" in run.overlaps[0]
    assert nnr_jax.evaluate(run, paths.test, quiet=True).overlaps


def test_a_source_that_is_missing_or_has_nothing_to_give_is_refused(source, tmp_path):
    with pytest.raises(nnr_jax.InputError, match=r"train\.init_from: .* holds no finished run"):
        train(**{"train.init_from": tmp_path})
    unlike = {"model": "naml", "fusion": "late", "news.views": ("category",)}
    with pytest.raises(nnr_jax.InputError, match="no weights"):
        train(tmp_path / "run", **unlike, **{"train.init_from": source})
    assert not (tmp_path / "run").exists()
