import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ONE_GROUP, config_file, tiny_config, tiny_study

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
pytestmark = pytest.mark.xdist_group("studies")


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_script(name, config, out="run"):
        path = config_file(tmp_path / "mine.py", config)
        monkeypatch.setattr(sys, "argv", [name, str(path), str(tmp_path / out)])
        return runpy.run_path(str(EXPERIMENTS / name), run_name="__main__")

    return run_script


def test_a_single_run(run, capsys):
    auc = run("single_run.py", tiny_config(ONE_GROUP))["results"].splits["test"]["auc"][0]
    assert f"{auc:.3f}"[:4] in capsys.readouterr().out.rpartition("test\n")[2]


@pytest.mark.slow
def test_table2(run):
    effects = run("table2.py", tiny_study({"temperatures": ()}))["report"].effects
    assert effects["question"].nunique() == 2


def test_the_temperature_sweep(run):
    scores = run("temperature_sweep.py", tiny_study({"fusions": ("late",)}))["scores"]
    assert scores.columns.tolist() == [0.1, 0.5]
    assert scores.loc["naml", "late"].nunique() == 2


@pytest.mark.slow
def test_user_encoders_share_one_news_encoder_and_one_late_row(run):
    report = run("user_encoders.py", tiny_study({"models": ("nrms", "dkn")}))["report"]
    rows = report.results[["model", "fusion"]].drop_duplicates().values.tolist()
    assert sorted(rows) == [["dkn", "early"], ["naml", "late"], ["nrms", "early"]]
    assert report.effects["subject"].tolist() == ["all", "NRMS, CE", "DKN, CE", "DKN, CE"]


@pytest.mark.slow
def test_cross_entropy_with_a_tuned_temperature(run):
    report = run("tuned_cross_entropy.py", tiny_study({"fusions": ("late",)}))["report"]
    tried = report.sweeps.groupby("objective")["temperature"].agg(list)
    assert tried.to_dict() == {"ce": [0.1, 0.5, 1.0], "scl": [0.1, 0.5, 1.0]}


def test_figure2(run, tmp_path):
    made = run("figure2.py", tiny_study({"models": ("lstur_ini", "npa")}), "figure.png")
    assert (made["late"]["user"] == 0).all()
    assert (made["early"]["user"] > 0).all()
    assert made["early"][["embeddings", "news"]].equals(made["late"][["embeddings", "news"]])
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_slurm_job_takes_one_row(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    job = {"SLURM_ARRAY_TASK_ID": "16", "SLURM_ARRAY_TASK_COUNT": "17", "PATH": path}
    words = ["bash", EXPERIMENTS / "table2.slurm", "--plan", "--config.base.data.synthetic=demo"]
    printed = subprocess.check_output(words, env=os.environ | job, cwd=tmp_path, text=True)
    assert "2 cells of 34" in printed
    assert "caum-late-scl" in printed
