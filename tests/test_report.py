"""Reports on workdirs whose results are made up, so that no training is needed."""

import html.parser
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import snapshot
from made_up import made_up, rows
from mind_files import behavior_row, news_row, read, write_folder

import nnr_jax
from nnr_jax.data.download import mind_release
from nnr_jax.evaluation.baselines import baseline_scores
from nnr_jax.files import write_json
from nnr_jax.runs.workdir import Workdir
from nnr_jax.studies import questions
from nnr_jax.studies.collect import find_runs
from nnr_jax.studies.reporting.published import table2
from nnr_jax.studies.statistics import Sample
from nnr_jax.studies.variants import into_cells

HOSTILE = "=1+1<script>alert(1)</script>|a_b&%$^~{x}\\[*"


def test_a_folder_of_runs_answers_the_three_questions(tmp_path):
    for model, fusion, auc in [
        ("nrms", "early", 0.6),
        ("nrms", "late", 0.63),
        ("caum", "early", 0.58),
    ]:
        for objective in ("ce", "scl"):
            name = f"{model}/{model}-{fusion}-{objective}"
            made_up(tmp_path / name, auc, model=model, fusion=fusion, objective=objective)
    report = nnr_jax.report(tmp_path)
    overall = report.effects.query("subject == 'all'")
    assert overall["verdict"].tolist() == ["better", "equivalent", "worse"]
    assert overall["estimate"].tolist() == pytest.approx([0.03, 0, -0.02], abs=1e-3)
    assert list(rows(report)) == [("NRMS", "early"), ("NRMS", "late"), ("CAUM", "early")]
    assert rows(report)["NRMS", "late"][:2] == ["63.0 ± 0.0"] * 2
    assert not report.notes


def test_all_intervals_together_keep_the_error_rate(tmp_path):
    for model in ("nrms", "naml", "dkn"):
        for fusion in ("early", "late"):
            made_up(tmp_path / f"{model}-{fusion}", model=model, fusion=fusion)
    cells, random = into_cells(find_runs([tmp_path])[0])[0], np.random.default_rng(0)
    compare = nnr_jax.load_config("nrms", {"compare.error_rate": 0.2, "compare.margin": 0}).compare

    def without_effect():
        seeds = random.normal(size=5)
        return Sample(
            seeds.mean(), pd.Series(seeds - seeds.mean()) / 20**0.5, pd.Series([0.0, 0.0])
        )

    def errs():
        effects = questions.answer({cell: without_effect() for cell in cells}, compare)
        assert len(effects) == 5
        return any(effect.difference.verdict != "undecided" for effect in effects)

    # Uncorrected, more than half of the reports would err.
    assert 0.1 < np.mean([errs() for _ in range(200)]) < 0.25


def test_runs_that_differ_in_seeds_alone_are_one_cell_and_survivors_are_counted(tmp_path):
    made_up(tmp_path / "a", 0.6, seeds=(0, 1), diverged=[1])
    made_up(tmp_path / "b", 0.7, seeds=(2,))
    report = nnr_jax.report(tmp_path)
    assert rows(report)["NRMS",] == ["65.0 ± 7.1"] * 4
    assert "Seeds: 2/3." in report.tables["results"].caption
    assert report.results["status"].tolist() == ["finished", "diverged", "finished"]


def test_only_like_is_compared_with_like(tmp_path):
    made_up(tmp_path / "early", 0.6)
    made_up(tmp_path / "late", 0.62, fusion="late")
    made_up(tmp_path / "late-faster", 0.9, fusion="late", **{"train.learning_rate": 0.5})
    made_up(tmp_path / "late-elsewhere", 0.1, fusion="late", test="other")
    report = nnr_jax.report(tmp_path)
    assert report.effects["estimate"].tolist() == pytest.approx([0.02], abs=1e-3)
    assert len(rows(report)) == 4
    with pytest.raises(nnr_jax.InputError, match="different data"):
        nnr_jax.compare(tmp_path / "late-elsewhere", tmp_path / "early")
    assert nnr_jax.compare(tmp_path / "early", tmp_path / "late").verdict == "worse"


def test_a_setting_that_may_confound_a_comparison_is_named(tmp_path):
    made_up(tmp_path / "early")
    made_up(tmp_path / "late", fusion="late", **{"train.epochs": 3})
    assert "train.epochs" in nnr_jax.report(tmp_path).notes[0]


# The mean gain in MRR of late fusion over the eight news encoders, worked out from Table 2.
@pytest.mark.parametrize(("split", "gain"), [("MINDsmall", 1.3875), ("MINDlarge", 0.8375)])
def test_published_values_and_effects_come_from_table2(split, gain, tmp_path):
    for model, fusion, objective in table2().loc[split].index:
        if (model, fusion) != ("lstur_con", "late"):
            axes = {"model": model, "fusion": fusion, "objective": objective, "seeds": (0, 1)}
            made_up(
                tmp_path / f"{model}-{fusion}-{objective}", context={"mind_split": split}, **axes
            )
    report = nnr_jax.report(tmp_path)
    expected = {
        "MINDsmall": ["52.6 ± 1.3", "59.9 ± 0.6"],
        "MINDlarge": ["54.6 ± 1.4", "62.8 ± 0.7"],
    }
    assert rows(report, "paper")["NRMS, published", "early"][:2] == expected[split]
    assert "sigmoid" in report.tables["paper"].caption
    assert float(report.tables["published_effects"].rows[0][4]) == pytest.approx(gain, abs=0.006)


def test_other_data_gets_no_published_values(tmp_path):
    assert mind_release({"train": 153_727, "test": 70_938}) == "MINDsmall"
    assert mind_release({"train": 153_726, "test": 70_938}) is None
    made_up(tmp_path / "run", context={"mind_split": None})
    assert list(rows(nnr_jax.report(tmp_path), "paper")) == [("NRMS",)]


def test_unfinished_and_damaged_runs_do_not_stop_a_report(tmp_path, command):
    made_up(tmp_path / "done")
    (made_up(tmp_path / "running", fusion="late") / "results.json").unlink()
    (made_up(tmp_path / "damaged", model="naml") / "config.json").write_text("{")
    status, printed, _ = command("report", "--workdir", tmp_path)
    assert status == 0
    assert "5 finished, 5 unfinished" in printed
    assert "config.json is damaged" in printed
    assert "no run and no study" in command("report", "--workdir", tmp_path / "plots")[2]


def test_a_row_names_an_encoder_that_is_not_its_models(tmp_path):
    made_up(tmp_path, **{"user.encoder": "naml"})
    assert list(rows(nnr_jax.report(tmp_path))) == [("NRMS (user.encoder=naml)",)]


@pytest.mark.parametrize(
    "name", ["results.csv", "table.tex", "report.html", "plots/parameters.svg"]
)
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_report_replaces_only_what_a_report_wrote(name, is_edited, tmp_path, command):
    words = (
        "report",
        "--workdir",
        made_up(tmp_path / "runs/a").parent,
        "--out",
        tmp_path / "paper",
    )
    if is_edited:
        assert command(*words)[0] == 0
    made_up(tmp_path / "runs/b", fusion="late")
    own = tmp_path / "paper" / name
    own.parent.mkdir(parents=True, exist_ok=True)
    with own.open("a") as file:
        file.write("my own work")
    before = snapshot(tmp_path / "paper")
    status, _, errors = command(*words)
    assert (status, name in errors) == (2, True)
    assert snapshot(tmp_path / "paper").items() >= before.items()
    own.unlink()
    assert command(*words)[0] == 0


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile") / "<img src=x>"
    for fusion in ("early", "late"):
        path = made_up(folder / fusion, fusion=fusion)
        settings = Workdir(path).settings().changed({"train.optimizer": f"{HOSTILE}#0123456789ab"})
        write_json(path / "config.json", settings.to_json())
    nnr_jax.report(folder, folder)
    return folder


def test_names_stay_text_and_the_page_needs_nothing_else(hostile):
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((hostile / "report.html").read_text())
    assert f"NRMS (train.optimizer={HOSTILE})" in texts
    assert hostile.name in texts
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert {given["src"][:5] for _, given in tags if "src" in given} == {"data:"}
    assert pd.read_csv(hostile / "results.csv")["train.optimizer"][0].startswith("'=1+1")
    lines = (hostile / "table.md").read_text().replace("\\|", "").splitlines()
    assert len({line.count("|") for line in lines[2:6]}) == 1
    assert "<script>" not in lines[4]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(hostile):
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    paper += r"\begin{document}\input{table.tex}\end{document}"
    (hostile / "paper.tex").write_text(paper)
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=hostile, check=True, input=b"")
    assert (hostile / "paper.pdf").exists()


def test_reference_rankings(tmp_path):
    news = [news_row("N1", "a", "sport"), news_row("N2", "b", "sport"), news_row("N3", "c", "food")]
    clicks = [behavior_row(n, "N1", "N2-0 N3-1 N1-1") for n in (1, 2)]
    train = read(write_folder(tmp_path / "train", news, clicks))
    news[0] = news_row("N1", "another article under the same id", "sport")
    shown = [behavior_row(1, "N1 N2 N3", "N1-0 N2-1 N3-0"), behavior_row(2, "", "N3-1 N2-0")]
    test = read(write_folder(tmp_path / "test", news, shown))
    scores = baseline_scores({"train": train, "test": test}, delay=60)
    assert scores["popularity"].tolist() == [0, 0, 2, 2, 0]
    assert scores["category match"].tolist() == [2, 2, 1, 0, 0]
