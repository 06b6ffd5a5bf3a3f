"""Callbacks, validation within an epoch, and choosing by the validation loss."""

import math

import chex
import numpy as np
import pytest
from helpers import (
    ONE_GROUP,
    Rig,
    assert_same_run,
    fail,
    on_call,
    tiny_config,
    with_four_non_clicks,
)
from mind_files import as_lists
from own_parts import hinge
from scipy.special import log_softmax

import nnr_jax
from nnr_jax.training import replicas, validation_loss
from nnr_jax.training.callbacks import saving

pytestmark = pytest.mark.xdist_group("runs")
SETTINGS = {"seeds": (0, 1), "train.learning_rate": 0.03, **ONE_GROUP}
# An epoch has four steps.
OFTEN = {"train.validate_every": 3}


def train(workdir=None, callbacks=(), **settings):
    config = tiny_config(SETTINGS | settings)
    return nnr_jax.train(config, workdir, callbacks=callbacks, quiet=True)


@pytest.fixture(scope="module")
def events():
    return []


@pytest.fixture(scope="module")
def often(events):
    return train(callbacks=[events.append], **OFTEN)


def test_validating_within_epochs_adds_rows_and_changes_no_step(often):
    rows, usual = often.history.query("seed == 1"), train().history.query("seed == 1")
    assert rows["step"].tolist() == [3, 4, 6, 8]
    assert rows["epoch"].tolist() == [0.75, 1, 1.5, 2]
    assert rows["train_impressions"].tolist() == [96, 1, 64, 33]
    assert rows["valid_auc"][1::2].tolist() == usual["valid_auc"].tolist()
    assert rows["loss"][2:].mean() == pytest.approx(usual["loss"].iloc[1])
    assert often.best_epochs[1] == rows.set_index("epoch")["valid_auc"].idxmax()


def test_an_event_is_a_row_of_the_history_and_the_best_one_has_the_runs_weights(often, events):
    own = [event for event in events if event.seed == 0]
    rows = often.history.query("seed == 0")
    assert [(event.epoch, event.step) for event in own] == [(0.75, 3), (1, 4), (1.5, 6), (2, 8)]
    assert [event.metrics["mrr"] for event in own] == pytest.approx(rows["valid_mrr"].tolist())
    assert [event.train_loss for event in own] == pytest.approx(rows["loss"].tolist())
    best = max(own, key=lambda event: event.metrics["auc"])
    chex.assert_trees_all_equal(best.params, often.ranker(0).params)


@pytest.mark.parametrize(("crash", "minutes"), [(4, 10), (6, 0), (7, 0)])
def test_a_run_resumes_exactly_from_within_an_epoch(crash, minutes, often, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MOST_SAVING", 1e9)
    calls = on_call(monkeypatch, replicas, "step_all", crash, fail(RuntimeError("crash")))
    with pytest.raises(RuntimeError, match="crash"):
        train(tmp_path, **OFTEN, **{"train.checkpoint_minutes": minutes})
    assert_same_run(train(tmp_path, **OFTEN), often)
    assert len(calls) == 8 + 1


def test_true_stops_one_seed_for_good_and_other_answers_stop_none(often, tmp_path):
    def stop(event):
        return np.bool_(event.seed == 0 and event.step == 3)

    run = train(tmp_path, [lambda event: 17], **OFTEN, **{"train.callbacks": (stop,)})
    assert run.history.groupby("seed").size().tolist() == [1, 4]
    assert run.best_epochs[0] == 0.75
    assert run.frame().loc[1].equals(often.frame().loc[1])
    longer = train(tmp_path, **OFTEN, **{"train.epochs": 3})
    assert longer.history.groupby("seed").size().tolist() == [1, 6]
    assert nnr_jax.report(longer).results["best_epoch"][0] == 0.75


def test_patience_counts_validations():
    run = train(**{"train.validate_every": 1, "train.patience": 2, "train.learning_rate": 1e-12})
    assert run.history["step"].tolist() == [1, 2, 3] * 2


@pytest.mark.slow
def test_a_refit_ends_within_its_epoch(tmp_path):
    run = train(tmp_path, [lambda event: True], **OFTEN, **{"train.refit": True})
    (state,) = tmp_path.glob("refit_*/checkpoints/seed_0/step_*")
    impressions = 97 + run.impressions["valid"]["scored"]
    assert run.best_epochs == [0.75, 0.75]
    assert state.name == f"step_{math.ceil(0.75 * math.ceil(impressions / 32))}"


def test_the_lowest_validation_loss_chooses_the_epoch_and_the_seed():
    run = train(**OFTEN, **{"train.select_by": "loss"})
    losses = run.history.set_index("epoch").groupby("seed")["valid_loss"]
    assert run.best_epochs == losses.idxmin().tolist() != losses.idxmax().tolist()
    assert run.frame("valid")["loss"].tolist() == pytest.approx(losses.min().tolist())
    assert run.ranker().seed == losses.min().idxmin()
    assert run.plot("loss").axes[0].lines[0].get_ydata().max() < 10


@pytest.mark.parametrize("chunk", [7, 4096])
def test_the_validation_loss_is_the_objective_at_the_replicas_temperature(chunk, monkeypatch):
    monkeypatch.setattr(validation_loss, "IMPRESSIONS_PER_CHUNK", chunk)
    rig = Rig()
    shown = with_four_non_clicks(rig.logs["valid"]).impressions
    shown = shown.take(np.flatnonzero(shown.labels.lengths == 5))
    scores = shown.candidates.with_values(np.random.default_rng(0).normal(size=5 * len(shown)))
    pairs = zip(as_lists(scores), as_lists(shown.labels), strict=True)
    expected = [-log_softmax(np.array(own) / 0.5)[labels.index(True)] for own, labels in pairs]
    loss = validation_loss.ValidationLoss(shown, rig.model.objectives, negatives=4)
    measured = loss.measure(scores, rig.replica._replace(temperature=0.5))
    assert measured == pytest.approx(np.mean(expected), rel=1e-5)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"train.select_by": "loss", "objective": hinge}, "reads the scores alone"),
        ({"train.validate_every": 0}, "above 0"),
        ({"train.callbacks": "wandb"}, "must be a function"),
        ({"callbacks": print}, "as a list"),
    ],
)
def test_mistakes_are_refused(given, cause, tmp_path):
    with pytest.raises(nnr_jax.InputError, match=cause):
        train(tmp_path / "run", **given)
    assert not (tmp_path / "run").exists()
