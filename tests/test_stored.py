"""What earlier releases stored opens, scores as it did, and goes on. See stored/write.py."""

import json
import shutil
import tarfile
from pathlib import Path

import jax
import pandas as pd
import pytest
from stored import write

import nnr_jax
from nnr_jax.evaluation.metrics import METRICS
from nnr_jax.runs.config.resolving import resolve

STORED = Path(__file__).parent / "stored"
RUNS = [
    pytest.param(name, marks=[] if name in ("frames", "own") else [pytest.mark.slow])
    for name in write.RUNS
]


@pytest.fixture
def release_0_2(tmp_path, monkeypatch):
    with tarfile.open(STORED / "0.2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("release_0_2")
@pytest.mark.parametrize("name", RUNS)
def test_a_workdir_of_release_0_2_opens_scores_alike_and_resumes(name):
    folder, config = f"runs/{name}", write.config_of(name)
    run = nnr_jax.load_run(folder, parts=config)
    nnr_jax.predict(run, "data/test", "scores.csv", quiet=True)
    pd.testing.assert_frame_equal(
        pd.read_csv("scores.csv"), pd.read_csv(f"scores/{name}.csv"), atol=1e-5, rtol=1e-4
    )
    assert nnr_jax.train(config, folder, data=write.data_of(name), quiet=True).splits == run.splits

    longer = write.config_of(name, **{"train.epochs": 2})
    resumed = nnr_jax.train(longer, folder, data=write.data_of(name), quiet=True)
    expected = json.loads(Path("resumed.json").read_text())[name]
    assert [*resumed.history["loss"], *resumed.frame("test")["auc"]] == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.usefixtures("release_0_2")
def test_a_run_can_start_from_one_of_release_0_2():
    config = write.config_of("nrms", **{"train.init_from": "runs/nrms"})
    setup, stored = nnr_jax.prepare(config), nnr_jax.load_run("runs/nrms")
    params = jax.jit(nnr_jax.init)(setup.model, stored.seeds[0]).params
    assert setup.evaluate(params, "test")["auc"] == pytest.approx(stored.frame()["auc"].iloc[0])


@pytest.mark.usefixtures("release_0_2")
def test_what_release_0_2_derived_follows_a_new_model():
    config = nnr_jax.load_run("runs/nrms").config
    settings = resolve(nnr_jax.load_config(config, {"model": "naml", "objective": "scl"}))
    assert (settings["news.encoder"], settings["user.encoder"], settings["temperature"]) == (
        "naml",
        "naml",
        0.24,
    )
    assert (settings["news.views"], settings["news.width"]) == (
        ("title", "category", "subcategory"),
        4,
    )


@pytest.mark.slow
@pytest.mark.usefixtures("release_0_2")
def test_overlap_with_a_run_of_release_0_2_is_found_while_its_data_is_in_place():
    part = shutil.copytree("data/train", "part")
    lines = Path(part, "behaviors.tsv").read_text().splitlines(keepends=True)
    Path(part, "behaviors.tsv").write_text("".join(lines[::2]))
    (overlap,) = nnr_jax.evaluate("runs/nrms", part, quiet=True).overlaps
    assert "also training impressions" in overlap


@pytest.mark.slow
@pytest.mark.usefixtures("release_0_2", "keeping_compiled_steps")
def test_a_study_of_release_0_2_is_done_reports_and_extends():
    before = pd.read_csv("study/results.csv")
    assert "2 cells are done" in nnr_jax.plan_study(write.study_config(), "study")
    report = nnr_jax.study(write.study_config(), "study", quiet=True)
    assert report.results["auc"].tolist() == pytest.approx(before["auc"].tolist())
    assert "Word vectors: synthetic_words.txt" in Path("study/report.html").read_text()

    more = write.study_config(**{"base.train.epochs": 2, "fusions": ("early", "late")})
    report = nnr_jax.study(more, "study", quiet=True)
    assert (report.failed, report.results["status"].tolist()) == ([], ["finished"] * 4)
    assert not [note for note in report.notes if "differ" in note]


@pytest.mark.slow
def test_a_workdir_of_release_0_1_opens_reports_and_resumes(tmp_path):
    folder, data = shutil.copytree(STORED / "0.1/run", tmp_path / "run"), STORED / "0.1/data"
    run = nnr_jax.load_run(folder)
    again = nnr_jax.evaluate(folder, data / "test", quiet=True)
    pd.testing.assert_frame_equal(again.frame()[list(METRICS)], run.frame(), atol=1e-6)
    assert nnr_jax.report(folder, tmp_path).results["train_seconds"][0] > 0
    more = {"data.train": data / "train", "data.test": data / "test", "train.epochs": 2}
    resumed = nnr_jax.train(nnr_jax.load_config(run.config, more), folder, quiet=True).history
    assert resumed["loss"][1] < resumed["loss"][0]
