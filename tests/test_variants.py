"""Named variants, their baseline, slices and the files for a paper."""

import functools
import itertools
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import asked, config_file, tiny_data, tiny_study
from made_up import USERS, made_up, rows
from ml_collections import ConfigDict

import nnr_jax
from nnr_jax.data.readers import ParseOptions
from nnr_jax.models import NamlUserEncoder
from nnr_jax.runs.context import _fields
from nnr_jax.runs.workdir import Workdir
from nnr_jax.studies.plan import plan
from nnr_jax.studies.statistics import Sample, difference

pytestmark = [pytest.mark.xdist_group("studies"), pytest.mark.usefixtures("keeping_compiled_steps")]
VARIANTS = {
    "Slow v1.0": {"train.learning_rate": 1e-3},
    "Plain": {},
    "Contrastive": {"objective": "scl", "temperature": 0.1},
}


class Mine(NamlUserEncoder):
    decay: float = 0.5
    depth: int = 1


def planned(**study):
    bundles = plan(nnr_jax.load_config({"variants": VARIANTS, **study}))
    return sorted((cell for bundle in bundles for cell in bundle), key=lambda cell: cell.rank)


def study_of(variants, **more):
    base = {key: value for key, value in asked(tiny_study()).items() if key.startswith("base.")}
    return nnr_jax.load_config(base | {"base.model": "naml", "variants": variants, **more})


def test_variants_are_crossed_only_with_the_axes_that_are_set():
    assert [cell.label for cell in planned()] == list(VARIANTS)
    assert {cell.settings["model"] for cell in planned(**{"base.model": "dkn"})} == {"dkn"}
    assert len(planned(fusions=("early", "late"), **{"grid.data.fraction": (0.5, 1)})) == 12
    # Without its user encoder a variant is the baseline, which is trained once.
    own = {"Mine": {"user.encoder": Mine()}, "NRMS": {}}
    cells = planned(variants=own, baseline="NRMS", fusions=("early", "late"))
    assert [cell.variant for cell in cells] == ["Mine", "NRMS", "NRMS"]


def test_the_users_order_and_dotted_keys_survive_every_kind_of_config(tmp_path):
    assigned = nnr_jax.load_config("table2")
    assigned.variants = VARIANTS
    assigned.variants["Added"] = {"fusion": "late"}
    nested = ConfigDict({"variants": {"Z": {"train": {"epochs": 1}}, "A": {}}})
    file = config_file(tmp_path / "mine.py", study_of(VARIANTS))
    typed = nnr_jax.load_config("table2", {"variants": repr(VARIANTS)})
    orders = [list(nnr_jax.load_config(own).variants) for own in (assigned, nested, file, typed)]
    assert orders == [[*VARIANTS, "Added"], ["Z", "A"], [*VARIANTS], [*VARIANTS]]
    assert planned(variants=nested.variants)[0].settings["train.epochs"] == 1


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"baseline": "plain"}, "choose from: Slow v1.0, Plain, Contrastive"),
        ({"variants": {}, "baseline": "NRMS"}, "it has none"),
        ({"variants": {"A": {}, "B": {"user.interests": 3}}}, "'B' would train the same as 'A'"),
        ({"variants": {"A": {"train.epoch": 1}}}, "the variant 'A': .*did you mean train.epochs"),
        ({"variants": {"A": {"seeds": (1,)}}}, "cannot have its own seeds"),
        ({"variants": {"A": "naml"}}, "must be a dict of settings"),
        ({"variants": {"A": {"fusion": "late", "user.encoder": Mine()}}}, "uses no user.encoder"),
        ({"variants": {1: {}}}, "must be text"),
        ({"variants": ["A"]}, "must map each name"),
        ({"slices": {"../up": len}}, "cannot be named"),
        ({"slices": {"results": len}}, "cannot be named"),
    ],
)
def test_mistakes_are_refused_before_any_work(study, cause, tmp_path):
    with pytest.raises(nnr_jax.InputError, match=cause):
        nnr_jax.study({"variants": VARIANTS, **study}, tmp_path / "study", quiet=True)
    assert not (tmp_path / "study").exists()


def long_list(facts):
    return facts["candidates"] > facts["candidates"].median()


@pytest.fixture(scope="module")
def events():
    return []


@pytest.fixture(scope="module")
def report(events):
    config = study_of(VARIANTS, baseline="Plain", slices=(long_list,))
    return nnr_jax.study(config, callbacks=[events.append], quiet=True)


def test_a_study_keeps_its_names_and_compares_each_with_the_baseline(report, events):
    assert {event.name for event in events} == set(VARIANTS)
    for made in (report, nnr_jax.report(report.folders)):
        assert list(rows(made))[:3] == [(name,) for name in VARIANTS]
        assert made.effects["subject"].tolist() == ["Slow v1.0", "Contrastive"]
    means = report.results.groupby("name")["auc"].mean()
    gains = means[["Slow v1.0", "Contrastive"]] - means["Plain"]
    assert report.effects["estimate"].tolist() == pytest.approx(gains.tolist())
    assert (
        rows(report, "variants")["Slow v1.0", "NAML, early fusion, CE", "train.learning_rate=0.001"]
        == []
    )


def test_renaming_trains_nothing_and_a_reused_name_moves(report, tmp_path):
    shutil.copytree(report.folders[0], tmp_path, dirs_exist_ok=True)
    config = study_of({"Ours": VARIANTS["Slow v1.0"], "Contrastive": {}})
    assert "2 cells are done" in nnr_jax.plan_study(config, tmp_path)
    names = nnr_jax.study(config, tmp_path, quiet=True).results["name"].unique()
    assert names[:2].tolist() == ["Ours", "Contrastive"]
    assert names[2].startswith("NAML")


def test_slices_equal_a_plain_loop_over_the_log(report):
    logs = tiny_data().logs(ParseOptions())
    test, known = logs["test"], set(logs["train"].impressions.users.to_pylist())
    shown, trained = test.impressions, set(logs["train"].articles["id"])
    labels = {name: [] for name in ("category", "user_seen", "article_seen", "long_list")}
    for row, user in enumerate(shown.users.to_pylist()):
        clicks = test.articles.iloc[shown.candidates[row][shown.labels[row]]]
        categories = set(clicks["category"])
        labels["category"].append(min(categories) if len(categories) == 1 else "several")
        labels["article_seen"].append("seen" if set(clicks["id"]) <= trained else "new")
        labels["user_seen"].append("seen" if user in known else "new")
        labels["long_list"].append(str(shown.labels.lengths[row] > np.median(shown.labels.lengths)))
    run = nnr_jax.load_run(next(report.folders[0].path.glob("runs/naml-early-ce-t1.0")))
    auc = run.by_impression().groupby("impression", sort=False)["auc"].mean()
    slices = report.slices.query("cell == 'Plain'").set_index(["slicing", "slice"]).sort_index()
    assert {"category", "user_seen", "long_list"} <= set(slices.index.levels[0])
    for name in set(labels) & set(slices.index.levels[0]):
        expected = auc.groupby(labels[name]).agg(["count", "mean"])
        np.testing.assert_allclose(slices.loc[name, ["impressions", "mean"]], expected)
    means = report.slices.pivot_table("mean", ["slicing", "slice"], "cell")
    gains = report.slices.pivot_table("difference", ["slicing", "slice"], "cell")
    np.testing.assert_allclose(
        gains["Contrastive"], means["Contrastive"] - means["Plain"], atol=1e-9
    )


def test_a_long_log_is_sliced_into_periods_and_many_labels_are_joined(tmp_path):
    facts = pd.DataFrame({"user": np.arange(USERS).astype(str)})
    facts["time"] = pd.Timestamp("2024-01-01 12:00") + pd.to_timedelta(facts.index % 20, "D")
    Workdir(made_up(tmp_path)).save_facts(facts)
    own = {"many": lambda facts: facts.index // 10, "few": lambda facts: ["a", None] * 100}
    found = nnr_jax.report(tmp_path, slices=own).slices.groupby("slicing")
    assert found.get_group("day")["slice"].tolist()[:2] == ["2024-01-01", "2024-01-03"]
    assert found.get_group("many")["impressions"].tolist() == [10] * 11 + [90]
    assert found.get_group("few")["impressions"].tolist() == [100]
    for wrong, cause in ((lambda facts: [1], "for each of the 200"), (long_list, "user, time")):
        with pytest.raises(nnr_jax.InputError, match=cause):
            nnr_jax.report(tmp_path, tmp_path, slices={"mine": wrong})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    return {
        "Zeta & co, λ ≤ 1": made_up(folder / "a", 0.6),
        "Alpha, " + "a very long name " * 4: made_up(folder / "b", 0.63, model="naml"),
        "Mid": made_up(folder / "c", 0.57, fusion="late"),
        "Same": made_up(folder / "d", 0.6, **{"train.epochs": 3}),
    }


def test_the_main_table_has_names_differences_and_marks_and_no_idle_column(runs):
    table = nnr_jax.report(runs).tables["results"]
    titles = [column.title for column in table.columns]
    assert titles == ["Method", "AUC", "MRR", "nDCG@5", "nDCG@10", "Δ AUC", "Interval"]
    assert table.columns[0].texts == list(runs)
    assert [text[-1:] for text in table.columns[-2].texts] == ["", "↑", "↓", "≈"]
    other = nnr_jax.report(runs, baseline="Mid").effects
    assert set(other["question"]) == {"Against Mid"}
    assert other["estimate"].tolist() == pytest.approx([0.03, 0.06, 0.03], abs=1e-3)
    with pytest.raises(nnr_jax.InputError, match="choose from: Zeta & co"):
        nnr_jax.report(runs, baseline="NRMS")


def test_a_variant_meets_the_baseline_at_its_own_point_of_the_grid(tmp_path):
    for (name, gain), share in itertools.product({"a": 0, "b": 0.02}.items(), (0.1, 1.0)):
        settings = {"data.fraction": share, "train.epochs": 1 + (name == "b")}
        made_up(tmp_path / name / f"{name}{share}", 0.6 + share / 10 + gain, **settings)
    elsewhere = made_up(tmp_path / "elsewhere", test="other")
    report = nnr_jax.report({"Base": tmp_path / "a", "Ours": tmp_path / "b", "Far": elsewhere})
    assert report.effects["subject"].tolist() == [f"Ours (data.fraction={n})" for n in (0.1, 1.0)]
    assert report.effects["estimate"].tolist() == pytest.approx([0.02] * 2, abs=1e-3)
    assert "Far has no single counterpart" in report.notes[-1]
    curve = report.plots["fractions"].axes[0].lines[1].get_xydata()
    np.testing.assert_allclose(curve, [[10, 63], [100, 72]], atol=0.1)


def test_unnamed_variants_go_by_their_fields_and_get_none_of_the_papers_questions(tmp_path):
    for decay in (10, 0.5, 2):
        path = made_up(tmp_path / str(decay), **{"user.encoder": Mine(decay=decay)})
        fields = {Workdir(path).settings()["user.encoder"]: _fields(Mine(decay=decay))}
        made_up(path, context={"fields": fields}, **{"user.encoder": Mine(decay=decay)})
    made_up(tmp_path / "late", fusion="late")
    report = nnr_jax.report(tmp_path)
    names = [f"NRMS (user.encoder=Mine(decay={decay}))" for decay in (0.5, 2, 10)]
    assert [name for name, _ in rows(report)] == [*names, "NRMS"]
    assert report.effects.empty
    assert len(nnr_jax.report(tmp_path, baseline="NRMS").effects) == 3
    assert _fields(functools.partial(long_list, rho=0.1)) == {"rho": "0.1"}


def test_the_seeds_that_are_forecast_do_decide():
    def compared(seeds, random):
        """Seeds that differ by 0.02, by themselves and for each user, around a gain of 0.01."""
        shifts = random.normal(size=seeds)
        shifts = 0.02 * (shifts - shifts.mean()) / shifts.std(ddof=1)
        noise = random.normal(0, 0.6, (seeds, 2000))
        values = 0.01 + shifts[:, None] + noise - noise.mean(axis=1, keepdims=True)
        table = pd.DataFrame(values).stack().rename_axis(["seed", "user"]).reset_index(name="auc")
        return difference([(1, Sample.of(table, "auc"))], 0.05, 0.005)

    first = compared(3, np.random.default_rng(0))
    assert f"undecided, needs about {first.seeds_needed} seeds" in repr(first)
    verdicts = [
        compared(round(share * first.seeds_needed), np.random.default_rng(1)).verdict
        for share in (0.7, 1.3)
    ]
    assert verdicts == ["undecided", "better"]


def test_no_number_of_seeds_makes_up_for_too_few_users():
    table = pd.DataFrame({"seed": [0, 0, 1, 1], "user": [0, 1] * 2, "auc": [0.3, -0.2] * 2})
    found = difference([(1, Sample.of(table, "auc"))], 0.05, 0.005)
    assert (found.seeds_needed, found.advice) == (None, "more test users")


def test_variants_share_axes_and_no_text_leaves_its_figure(runs):
    for name, figure in nnr_jax.report(runs).plots.items():
        figure.as_bytes("png")
        whole, edge = figure.get_tightbbox(), figure.bbox_inches.padded(0.02)
        assert len(figure.axes) == 1
        assert edge.contains(*whole.min) and edge.contains(*whole.max), name


def test_the_titles_of_many_panels_do_not_collide(tmp_path):
    for model in ("nrms", "naml", "npa", "dkn"):
        path = made_up(tmp_path / model, model=model)
        long = {"train.optimizer": f"{'an_optimiser_with_a_long_name' * 3}#0123456789ab"}
        nnr_jax.files.write_json(
            path / "config.json", Workdir(path).settings().changed(long).to_json()
        )
    figure = nnr_jax.report(tmp_path).plots["history"]
    figure.as_bytes("png")
    titles = [axes.title.get_window_extent() for axes in figure.axes]
    assert len(titles) == 4
    assert not any(one.overlaps(other) for one, other in itertools.combinations(titles, 2))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_each_table_and_figure_goes_into_a_paper_as_it_is(runs, tmp_path):
    report = nnr_jax.report(runs, tmp_path)
    lines = [rf"\input{{tables/{name}}}\ref{{tab:{name}}}" for name in report.tables]
    lines += [rf"\includegraphics[width=3in]{{plots/{name}}}" for name in report.plots]
    head = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([head, *lines, r"\end{document}"]))
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, input=b"")
    assert b"/Type3" not in (tmp_path / "plots/effects.pdf").read_bytes()
    assert (tmp_path / "tables/results.tex").read_text().count(r"\begin{tabular}") == 1
