"""Models with signals, from training to serving."""

import dataclasses
import json

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ONE_GROUP, Rig, assert_same_run, tiny_config
from made_up import made_up
from timed_logs import ARTICLES, START, random_log, three_logs, with_another_future

import nnr_jax
from nnr_jax import InputError
from nnr_jax.data import synthetic
from nnr_jax.models import RECIPES
from nnr_jax.models.build import abstract_params

pytestmark = pytest.mark.xdist_group("signals")
SMALL = {"seeds": (0,), "train.epochs": 2, "train.batch_size": 16, "data.history_length": 4}
SMALL |= {"news.views": ("category",), "news.width": 4, "head.width": 8, "head.layers": 1}
SMALL |= {"signals": "feedback", "signals_context": ("device",), "top_k": ()}
TRAIN, VALID, TEST = three_logs(0)
KEY = ["impression", "article"]


def config(**settings):
    return nnr_jax.load_config("timely", SMALL | settings)


def frames(test=TEST, train=TRAIN):
    return nnr_jax.from_frames(ARTICLES, train, valid=VALID, test=test, quiet=True)


def predicted(run, log, folder, articles=ARTICLES):
    """Each candidate's score, by impression and article."""
    (out := folder / "scores.csv").unlink(missing_ok=True)
    nnr_jax.predict(run, nnr_jax.from_frames(articles, log, quiet=True), out, quiet=True)
    return pd.read_csv(out, index_col=[0, 1])["score"].rename_axis(KEY).sort_index()


def ask(row):
    """An impression as the arguments of a ranker."""
    about = {"user": row.user, "time": row.time, "context": {"device": row.device}}
    return about | {"clicks": row.history, "candidates": row.candidates}


@pytest.fixture(scope="module")
def run():
    return nnr_jax.train(config(), data=frames(), quiet=True)


def test_a_loaded_run_scores_a_later_log_as_training_did_and_states_its_protocol(run):
    alone = nnr_jax.from_frames(ARTICLES, TEST, quiet=True)
    again = nnr_jax.evaluate(nnr_jax.load_run(run.workdir), alone, quiet=True)
    assert again.splits["test"] == run.splits["test"]
    assert again.signals == "feedback after 60 s"
    assert "Signals: feedback after 60 s" in repr(run)


def test_nothing_at_or_after_its_time_changes_an_impressions_scores(run, tmp_path):
    before, random = predicted(run, TEST, tmp_path), np.random.default_rng(0)
    for moment in TEST["time"].sort_values().iloc[[0, 11, 22]]:
        after = predicted(run, with_another_future(TEST, moment, random), tmp_path)
        past = list(TEST["impression"][TEST["time"] <= moment])
        # Another log has batches of other shapes, which XLA may sum in another order.
        np.testing.assert_allclose(after[past], before[past], rtol=0, atol=1e-6)
        later = after.index.intersection(before.drop(past).index)
        assert not np.allclose(after[later], before[later], rtol=0, atol=1e-4)


def test_weights_do_not_depend_on_the_test_log(run):
    other = random_log(np.random.default_rng(5), 40, START)  # It runs beside the training log.
    again = nnr_jax.train(config(), data=frames(other), quiet=True)
    chex.assert_trees_all_equal(again.ranker().params, run.ranker().params)
    assert again.splits["valid"] == run.splits["valid"]


def test_exposure_needs_no_labels_and_feedback_refuses_a_log_without(run, tmp_path):
    hidden = TEST.drop(columns="labels")
    with pytest.raises(InputError, match=r"has no labels.*signals=exposure"):
        predicted(run, hidden, tmp_path)
    with pytest.raises(InputError, match="signals=exposure"):
        run.ranker(log=hidden)
    exposed = nnr_jax.train(config(signals="exposure"), data=frames(hidden), quiet=True)
    assert predicted(exposed, hidden, tmp_path).equals(predicted(exposed, TEST, tmp_path))


def test_on_random_clicks_the_auc_is_a_half():
    log = random_log(np.random.default_rng(0), 6000, gaps=(0, 0, 1, 30, 61)).sort_values("time")
    data = nnr_jax.from_frames(ARTICLES, log[:2000], test=log[2000:], quiet=True)
    trained = nnr_jax.train(
        config(signals_delay=0, **{"train.batch_size": 64}), data=data, quiet=True
    )
    references = json.loads((trained.workdir.path / "context.json").read_text())["references"]
    assert len(references) == 6
    # One standard error is 0.007.
    for auc in (*trained.frame()["auc"], *(row["auc"] for row in references.values())):
        assert auc == pytest.approx(0.5, abs=0.025)


def test_the_ranker_replays_a_log_as_predict_does(run, tmp_path):
    log = random_log(np.random.default_rng(1), 12, TEST["time"].max() + pd.Timedelta(seconds=1))
    expected, ranker = predicted(run, log, tmp_path), run.ranker()
    for row in log.sort_values("time").itertuples():
        for _ in range(2):  # An impression that comes twice counts once.
            ranker.observe(log.loc[[row.Index]].drop(columns="history"))
        if row.history and not log.duplicated(["user", "time"], keep=False)[row.Index]:
            scores = ranker.recommend(**ask(row))["score"].sort_index()
            np.testing.assert_allclose(scores, expected[row.impression], atol=1e-5)


def test_the_ranker_chooses_among_the_last_days_articles_and_keeps_an_edited_ones_counts(run):
    ranker, request = run.ranker(), {"user": "U1", "context": {"device": None}, "k": 30}
    top, logs = ranker.recommend(["N25"], **request), pd.concat([VALID, TEST])
    recent = logs[logs["time"] > logs["time"].max() - pd.Timedelta(days=1)]
    assert set(top.index) == set(recent["candidates"].explode())
    many = ranker.recommend_many({"U1": ["N25"], "U2": ["N25"]}, k=30, context={"device": None})
    np.testing.assert_allclose(many["score"][many["user"] == "U1"], top["score"])

    newcomer = ranker.recommend(**request)
    assert newcomer["score"].nunique() == len(top)
    alike = ranker.recommend_many({"U1": []}, k=30, context={"device": None})
    np.testing.assert_allclose(alike["score"], newcomer["score"])

    ranker.add_articles(ARTICLES[ARTICLES["id"] == top.index[0]].assign(title="Edited"))
    np.testing.assert_allclose(
        ranker.recommend(["N25"], **request)["score"], top["score"], atol=1e-6
    )
    with pytest.raises(InputError, match="was shown in the day before 2030"):
        ranker.recommend(["N25"], time="2030-01-01", **request)
    with pytest.raises(InputError, match="give context="):
        ranker.recommend(titles=["word1"])


def test_what_the_signals_added_sums_to_the_way_from_their_means(run):
    row = next(row for row in TEST.itertuples() if row.history and len(row.candidates) > 3)
    ranker, setup = run.ranker(), nnr_jax.prepare(run.config, run.data)
    why = ranker.explain(candidate := row.candidates[1], **ask(row))
    assert why.score == pytest.approx(ranker.recommend(**ask(row))["score"][candidate], abs=1e-5)
    logged = setup.signals("test").set_index(KEY).loc[row.impression]
    np.testing.assert_array_equal(why.signals["value"], logged.loc[candidate, why.signals.index])

    means = np.append(why.signals["list_mean"], np.zeros(len(why.signals)))
    extras = {"signals": means[None].astype(np.float16), "device": np.float32([row.device])}
    extras["category_index"] = np.array([[int(candidate[1:]) % 4]])
    user, news = ranker.user_vectors({0: row.history}), ranker.article_vectors().loc[[candidate]]
    at_means = nnr_jax.score(setup.model, ranker.params, user.to_numpy(), news.to_numpy(), **extras)
    assert why.signals["added"].sum() == pytest.approx(why.score - at_means.item(), abs=1e-5)
    assert why.signals["added"]["list_size"] == 0 < why.signals["added"].abs().max()
    assert "user_clicks" in repr(why)
    assert len(why.plot().axes) == 3


class Trending(nn.Module):
    @nn.compact
    def __call__(self, relative_views_6h, in_section, device):
        return (
            self.param("weight", nn.initializers.ones, ()) * relative_views_6h
            + in_section
            + jnp.isnan(device)
        )


def test_an_untrained_head_leaves_the_content_scores_as_they_are():
    timely, plain = (
        nnr_jax.prepare(config(signals=name), frames()) for name in ("feedback", "none")
    )
    params = nnr_jax.init(timely.model, 0).params
    np.testing.assert_allclose(
        *(setup.evaluators["test"].scores(params).values for setup in (timely, plain)), atol=1e-7
    )


def test_a_scorer_asks_for_signals_by_name_and_takes_the_heads_place():
    counts = (nnr_jax.count("in_section", "views", by=("user", "category")),)
    own = config(signals_counts=counts, **{"user.scorer": Trending()})
    setup = nnr_jax.prepare(own, frames())
    params, table = nnr_jax.init(setup.model, 0).params, setup.signals("test")
    assert "head" not in params
    expected = table["relative_views_6h"] + table["in_section"] + table["device"].isna()
    np.testing.assert_allclose(setup.evaluators["test"].scores(params).values, expected, atol=1e-6)
    with pytest.raises(InputError, match="If it is a signal"):
        nnr_jax.prepare(nnr_jax.load_config(own, {"signals": "none"}), frames())


@pytest.mark.parametrize("source", ["impression", "catalogue"])
def test_the_head_learns_at_its_own_rate_with_negatives_from_anywhere(source):
    rates = {
        "train.learning_rate": 1e-5,
        "head.learning_rate": 0.02,
        "train.negatives_from": source,
    }
    setup = nnr_jax.prepare(config(**rates), frames())
    first = nnr_jax.init(setup.model, 0)
    second, _ = jax.jit(nnr_jax.step)(setup.model, first, next(setup.batches()))
    moved = jax.tree.map(lambda new, old: np.abs(new - old).max(), second.params, first.params)
    assert max(jax.tree.leaves(moved["head"])) == pytest.approx(0.02, rel=0.01)
    assert max(jax.tree.leaves(moved["news_encoder"])) == pytest.approx(1e-5, rel=0.02)


@pytest.mark.parametrize("model", RECIPES)
def test_every_model_takes_signals_under_both_fusions(model):
    for fusion in ("early", "late"):
        rig = Rig({"model": model, "fusion": fusion, "signals": "exposure"})
        has_own_scorer = (model, fusion) == ("pprec", "early")
        assert ("head" in abstract_params(rig.recommender)) != has_own_scorer


@pytest.mark.slow
def test_a_run_in_half_precision_resumes_with_its_heads_own_optimiser(tmp_path):
    own = {"model": "npa", "fusion": "early", "signals": "feedback", "precision": "fp16"}
    own |= {"train.user_updates": "rows", "train.clip_norm": 1.0} | ONE_GROUP
    nnr_jax.train(tiny_config(own | {"train.epochs": 1}), tmp_path, quiet=True)
    resumed = nnr_jax.train(tiny_config(own), tmp_path, quiet=True)
    assert resumed.survivors
    assert_same_run(resumed, nnr_jax.train(tiny_config(own), quiet=True))


def test_a_workdir_refuses_other_context_and_says_if_its_events_are_gone(run, tmp_path):
    run.save(tmp_path / "run")
    with pytest.raises(InputError, match="context columns have other content"):
        nnr_jax.train(config(), tmp_path / "run", data=frames(train=TRAIN.assign(device=1)))
    (tmp_path / "run" / "events.npz").unlink()
    with pytest.raises(InputError, match=r"no events\.npz"):
        nnr_jax.evaluate(tmp_path / "run", frames())


def test_reports_and_comparisons_say_when_protocols_differ(tmp_path):
    runs = {
        name: made_up(tmp_path / name, signals=name) for name in ("none", "exposure", "feedback")
    }
    assert "(signals: feedback after 60 s against none)" in repr(
        nnr_jax.compare(runs["feedback"], runs["none"])
    )
    assert not nnr_jax.compare(runs["none"], runs["none"]).protocols
    marks = {"[no signals]", "[exposure]", "[feedback after 60 s]"}
    for given in (tmp_path, {"A": runs["none"], "B": runs["exposure"], "C": runs["feedback"]}):
        report = nnr_jax.report(given)
        assert {row[0].partition(" ")[2] for row in report.tables["results"].rows} == marks
        assert "differ in their signals" in report.tables["results"].caption
    assert "differ in their signals" in report.tables["effects"].caption
    assert "Signals: exposure" in nnr_jax.report(runs["exposure"]).tables["results"].caption


def test_an_export_scores_with_the_signals_that_it_is_given(run, tmp_path):
    nnr_jax.export(run, out := tmp_path / "model", quiet=True)
    row = next(row for row in TEST.itertuples() if row.history)
    table = nnr_jax.prepare(run.config, run.data).signals("test").set_index(KEY).loc[row.impression]
    articles = pd.read_parquet(out / "articles.parquet").set_index("id")
    shown, about = articles.loc[table.index], json.loads((out / "export.json").read_text())
    inputs = {
        "user": np.tile(np.stack(articles["vector"][row.history]).mean(axis=0), (len(shown), 1)),
        "candidate": np.stack(shown["vector"]),
        "candidate_category_index": np.stack(shown["category_index"]),
        "signals": table[about["signals"]].to_numpy(),
        "device": table["device"].to_numpy(),
    }
    scores = jax.export.deserialize(bytearray((out / "scorer.jax").read_bytes())).call(inputs)
    expected = predicted(run, TEST, tmp_path)[row.impression][table.index]
    np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.slow
def test_a_study_finds_the_trends_that_content_cannot(tmp_path):
    spec = dataclasses.replace(synthetic.SIZES["trends"], train_impressions=3000, articles=1000)
    root, small = synthetic.cached(spec), SMALL | {"signals_context": None, "train.batch_size": 64}
    paths = {"data.train": root / "train", "data.test": root / "test", "train.refit": True}
    variants = {name: {"signals": name} for name in ("none", "exposure", "feedback")}
    study = {"base": nnr_jax.load_config("timely", small | paths), "variants": variants}
    report = nnr_jax.study(study, tmp_path, quiet=True)
    none, exposure, feedback = report.results["auc"]
    assert none < 0.55 < exposure < feedback - 0.03
    rows = {row[0]: row[1] for row in report.tables["results"].rows}
    assert float(rows["Recent click rate [feedback after 60 s]"]) > 60 > float(rows["Popularity"])
    assert float(rows["Freshness [exposure]"]) > 55
    assert "Recent views [exposure]" in rows


@pytest.mark.slow
def test_pprec_reads_its_clicks_popularity_alike_in_predict_and_the_ranker(tmp_path):
    # Histories of articles that the log shows too, and so have click rates.
    train, valid, test = (
        log.assign(
            history=[
                [f"N{n}" for n in range(20) if f"N{n}" not in shown][:3]
                for shown in log["candidates"]
            ]
        )
        for log in (TRAIN, VALID, TEST)
    )
    sizes = {"news.width": 8, "news.heads": 2, "user.heads": 2, "train.learning_rate": 0.03}
    sizes |= {"batching.title_groups": (), "batching.history_groups": (), "data.title_length": 2}
    own = nnr_jax.load_config(
        "pprec", {"seeds": (0,), "train.epochs": 1, "data.history_length": 4} | sizes
    )
    data = nnr_jax.from_frames(ARTICLES, train, valid=valid, test=test, quiet=True)
    trained = nnr_jax.train(own, data=data, quiet=True)
    expected, ranker = predicted(trained, test, tmp_path), trained.ranker()
    assert trained.signals == "feedback after 60 s"
    assert {"popularity"} <= ranker.params["user_encoder"].keys()
    for row in test[:5].itertuples():
        scores = ranker.recommend(**ask(row))["score"].sort_index()
        np.testing.assert_allclose(scores, expected[row.impression], atol=1e-4)
    nnr_jax.export(trained, tmp_path / "model", quiet=True)
    inputs = json.loads((tmp_path / "model" / "export.json").read_text())["inputs"]
    assert "clicks_click_rate_week" in inputs["user_encoder"]
    for protocol, has_recency in (("exposure", True), ("none", False)):
        setup = nnr_jax.prepare(nnr_jax.load_config(own, {"signals": protocol}), data)
        scorer = jax.eval_shape(nnr_jax.init, setup.model, 0).params["scorer"]
        assert ("recency" in scorer, "click_rate_weight" in scorer) == (has_recency, False)
