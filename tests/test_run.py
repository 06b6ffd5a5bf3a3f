import collections
import dataclasses
import json
import logging
import re
import shutil

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from helpers import ONE_GROUP, Rig, tiny_config
from mind_files import TINY
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nnr_jax
from nnr_jax.data import synthetic
from nnr_jax.evaluation.beyond_accuracy import names
from nnr_jax.evaluation.evaluator import Evaluator
from nnr_jax.evaluation.metrics import METRICS
from nnr_jax.runs.experiment import Experiment
from nnr_jax.runs.workdir import Workdir
from nnr_jax.training import memory, replicas
from nnr_jax.training.progress import SeedProgress, StoppingRule

pytestmark = pytest.mark.xdist_group("runs")
SETTINGS = {"seeds": (0, 1), "train.epochs": 4, "train.learning_rate": 0.03, **ONE_GROUP}


def train(path, **overrides):
    return nnr_jax.train(tiny_config(SETTINGS | overrides), path, quiet=True)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    train(path)
    return Workdir(path)


def history(workdir):
    return pd.read_csv(workdir.path / "history.csv")


def test_the_workdir_records_the_run(finished):
    results = json.loads((finished.path / "results.json").read_text())
    assert results["seeds"] == [0, 1]
    assert results["synthetic"]
    assert tuple(results["valid"]) == tuple(results["test"]) == (*METRICS, *names((5, 10)))
    assert finished.settings()["precision"] == "fp32"
    record = json.loads((finished.path / "run.json").read_text())
    assert record["versions"]["jax"] == jax.__version__
    assert set(record["data"]) == {"train", "test", "word_vectors"}
    epochs = history(finished)
    assert epochs[["seed", "epoch"]].values.tolist() == [
        [s, e] for s in (0, 1) for e in (1, 2, 3, 4)
    ]
    assert (epochs.groupby("epoch")["train_seconds"].nunique() == 1).all()
    impressions = pd.read_parquet(finished.path / "test_impressions.parquet")
    assert impressions.groupby("seed")["auc"].mean().tolist() == pytest.approx(
        results["test"]["auc"]
    )
    assert impressions["history_length"].max() > finished.settings()["data.history_length"]


def test_tensorboard_reads_each_seeds_losses_and_metrics(finished):
    for seed, rows in history(finished).groupby("seed"):
        events = EventAccumulator(str(finished.path / "tensorboard" / f"seed_{seed}")).Reload()
        losses, aucs = events.Scalars("train/loss"), events.Scalars("valid/auc")
        assert [event.value for event in aucs] == pytest.approx(rows["valid_auc"].tolist())
        assert [event.step for event in losses] == list(range(1, aucs[-1].step + 1))
        assert np.mean([event.value for event in losses]) == pytest.approx(rows["loss"].mean())


def test_each_seeds_checkpoint_is_its_own_best_epoch(finished):
    epochs, results, rig = history(finished), finished.results(), Rig(SETTINGS)
    best = epochs.loc[epochs.groupby("seed")["valid_auc"].idxmax()]
    assert results.best_epochs == best["epoch"].tolist() != [4, 4]
    valid = rig.logs["valid"]
    for seed, epoch, auc in zip(best["seed"], best["epoch"], best["valid_auc"], strict=True):
        evaluator = Evaluator(rig.recommender, valid, rig.grouping, {})
        measured, _ = evaluator.measure(finished.checkpoints().best(seed, epoch))
        assert measured["auc"] == pytest.approx(auc)


def test_evaluate_repeats_the_runs_test(finished, command, tmp_path):
    data, out = finished.settings()["data.test"], tmp_path / "metrics.json"
    status, printed, _ = command(
        "evaluate", "--workdir", finished.path, "--data", data, "--out", out
    )
    assert status == 0
    assert re.search(r"auc +0\.\d{4} ± 0\.\d{4}", printed)
    assert "on synthetic data" in printed
    assert json.loads(out.read_text())["test"] == finished.results().splits["test"]


def test_other_test_data_leaves_the_weights_identical(finished, tmp_path):
    other = synthetic.cached(dataclasses.replace(TINY, seed=1, words=400, articles=600))
    results = train(tmp_path, **{"data.test": other / "test"})
    assert results.splits["test"] != finished.results().splits["test"]
    for seed, epoch in enumerate(results.best_epochs):
        chex.assert_trees_all_equal(
            Workdir(tmp_path).checkpoints().best(seed, epoch),
            finished.checkpoints().best(seed, epoch),
        )


def test_seeds_that_do_not_fit_together_run_in_groups(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 1)
    train(tmp_path)
    epochs = history(Workdir(tmp_path))
    assert (epochs.groupby("epoch")["train_seconds"].nunique() == 2).all()
    np.testing.assert_allclose(epochs["loss"], history(finished)["loss"], rtol=1e-3)


def test_each_seed_stops_early_on_its_own(tmp_path, monkeypatch):
    # Validation alternates between the seeds until seed 0 stops.
    scripted = iter([0.6, 0.6, 0.5, 0.7, 0.8, 0.7])
    monkeypatch.setattr(
        Evaluator, "measure_scores", lambda *_: (dict.fromkeys(METRICS, next(scripted)), None)
    )
    results = train(tmp_path, **{"train.patience": 1, "train.epochs": 9, "data.test": None})
    assert results.best_epochs == [1, 3]
    assert history(Workdir(tmp_path)).groupby("seed").size().tolist() == [2, 4]


def test_another_measure_can_choose_the_epoch():
    rows = [
        {"epoch": 1, "loss": 1, "valid_auc": 0.7, "valid_mrr": 0.2},
        {"epoch": 2, "loss": 1, "valid_auc": 0.6, "valid_mrr": 0.3},
    ]
    assert (best_epoch(rows, "auc"), best_epoch(rows, "mrr")) == (1, 2)


def best_epoch(rows, metric):
    return SeedProgress(None, StoppingRule(len(rows), metric), None, epochs=rows).best_epoch


def test_an_epoch_whose_measure_is_nan_is_never_chosen():
    rows = [
        {"epoch": epoch, "loss": 1, "valid_own": value}
        for epoch, value in enumerate((np.nan, 0.1, np.nan), 1)
    ]
    assert best_epoch(rows, "own") == 2


def undefined(scores, mask):
    return np.full(len(scores), np.nan)


def test_a_measure_that_is_never_defined_is_an_error(tmp_path):
    with pytest.raises(nnr_jax.InputError, match="undefined is NaN on the validation data"):
        train(tmp_path, **{"metrics": (undefined,), "train.select_by": "undefined"})


def test_the_results_name_their_word_vectors(finished):
    assert finished.results().word_vectors.startswith(f"{synthetic.WORD_VECTORS} (SHA-256 ")
    assert f"Word vectors: {synthetic.WORD_VECTORS}" in repr(finished.results())
    assert (
        f"Word vectors: {synthetic.WORD_VECTORS}"
        in nnr_jax.report(finished.path).tables["results"].caption
    )


def test_overlap_is_marked_wherever_its_figures_are_shown(finished, tmp_path):
    settings = finished.settings()
    assert finished.results().overlaps == []
    assert nnr_jax.evaluate(finished.path, settings["data.test"], quiet=True).overlaps == []
    # Another file, with some of the training impressions.
    folder = shutil.copytree(settings["data.train"], tmp_path / "part")
    lines = (folder / "behaviors.tsv").read_text().splitlines(keepends=True)
    (folder / "behaviors.tsv").write_text("".join(lines[::2]))
    assert "Overlap: " in repr(nnr_jax.evaluate(finished.path, folder, quiet=True))

    run = train(tmp_path / "run", **{"data.valid": settings["data.test"], "train.epochs": 1})
    assert run.overlaps == json.loads((tmp_path / "run/results.json").read_text())["overlaps"] != []
    report = nnr_jax.report(run, tmp_path)
    shown = [
        repr(run),
        repr(run.summary()),
        repr(nnr_jax.compare(run, finished.path)),
        repr(report),
    ]
    shown += [run.plot().axes[0].get_title()]
    shown += [(tmp_path / name).read_text() for name in ("report.html", "table.md", "table.tex")]
    assert all("overlap" in text.lower() for text in shown)
    assert report.results["overlap"].notna().all()


def test_a_seed_that_diverges_is_reported_and_spoils_no_other(
    finished, tmp_path, monkeypatch, capsys
):
    def with_a_wild_first_seed(experiment, seed, replica_of=Experiment.replica):
        replica = replica_of(experiment, seed)
        return replica if seed else replica._replace(learning_rate=1e30)

    monkeypatch.setattr(Experiment, "replica", with_a_wild_first_seed)
    results = nnr_jax.train(tiny_config(SETTINGS), tmp_path)
    assert results.diverged == [0]
    assert results.splits["test"]["auc"] == [None, finished.results().splits["test"]["auc"][1]]
    assert "Diverged and left out: seed 0" in capsys.readouterr().out


@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=pytest.mark.slow)])
def test_each_shape_compiles_once(precision, tmp_path, monkeypatch, caplog):
    step_all, shapes = replicas.step_all, set()

    def watched_step(model, states, batches):
        shapes.add(tuple(leaf.shape for leaf in jax.tree.leaves(batches)))
        return step_all(model, states, batches)

    watched_step.lower = step_all.lower
    monkeypatch.setattr("nnr_jax.batching.shapes.USUAL_MARGIN", 1.5)
    monkeypatch.setattr(replicas, "step_all", watched_step)
    settings = {"precision": precision, "news.width": 6, "data.test": None, "train.epochs": 8}
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train(tmp_path / "a", **settings)
        others = {"temperature": 0.5, "train.learning_rate": 0.01, "seeds": (7, 8)}
        train(tmp_path / "b", **settings, **others, objective="scl")
    compiled = collections.Counter(
        re.findall(r"Finished XLA compilation of jit\((\w+)\)", caplog.text)
    )
    assert compiled["step_all"] == len(shapes) == 2
    assert compiled["_init_all"] == compiled["encode_catalogue"] == compiled["score_chunk"] == 1


def test_the_untrained_model_is_an_epoch_that_validation_may_choose(tmp_path, monkeypatch):
    settings = {"train.validate_untrained": True, "train.epochs": 0}
    untrained = train(tmp_path, **settings).frame("test")
    measure = Evaluator.measure_scores

    def worse_when_validating(evaluator, scores):
        summary, table = measure(evaluator, scores)
        is_valid = len(table) != TINY.test_impressions
        return summary | {"auc": 0.0} if is_valid else summary, table

    monkeypatch.setattr(Evaluator, "measure_scores", worse_when_validating)
    run = train(tmp_path, **settings | {"train.epochs": 2})
    assert run.history["epoch"].tolist() == [0, 1, 2] * 2
    assert (run.best_epochs, run.diverged) == ([0, 0], [])
    pd.testing.assert_frame_equal(run.frame("test"), untrained)
    assert run.frame("valid")["auc"].tolist() == pytest.approx(
        run.history.query("epoch == 0")["valid_auc"].tolist()
    )
    refitted = train(tmp_path, **settings | {"train.epochs": 2, "train.refit": True})
    assert refitted.frame("test")["auc"].notna().all()
