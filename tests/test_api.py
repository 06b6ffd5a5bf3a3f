import gc
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ONE_GROUP, tiny_config
from mind_files import read

import nnr_jax

pytestmark = pytest.mark.xdist_group("api")
CASES = [
    ("nrms", "late"),
    pytest.param(("npa", "early"), marks=pytest.mark.slow),
    pytest.param(("caum", "early"), marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def run(request):
    model, fusion = request.param
    config = tiny_config({"model": model, "fusion": fusion, "train.epochs": 1, **ONE_GROUP})
    return nnr_jax.train(config, quiet=True)


@pytest.fixture(scope="module")
def ranker(run):
    return run.ranker()


@pytest.fixture(scope="module")
def visit(run):
    """A test impression's user, clicks, and the scores that `predict` gives its candidates."""
    folder, out = read(Path(run.config.data.test), 8), Path(run) / "scores.csv"
    nnr_jax.predict(run, run.config.data.test, out, quiet=True)
    row = np.flatnonzero(folder.impressions.history.lengths >= 3)[0]
    scores = pd.read_csv(out).query(f"impression == {folder.impressions.ids[row]}")
    clicks = folder.articles["id"][folder.impressions.history[row]].tolist()
    scores = scores[~scores["news"].isin(clicks)].groupby("news")["score"].first()
    return folder.impressions.users[row].as_py(), clicks, scores


def test_recommendations_have_the_scores_of_predict(ranker, visit):
    user, clicks, scores = visit
    ranked = ranker.recommend(clicks, user=user, k=10_000)
    assert len(ranked) == len(ranker.articles) - len(set(clicks))
    assert ranked["score"].is_monotonic_decreasing
    np.testing.assert_allclose(ranked["score"][scores.index], scores, atol=1e-5)
    candidate = scores.index[0]
    vector = ranker.user_vectors({user: clicks}, candidate=candidate).loc[user]
    assert ranker.article_vectors(user=user).loc[candidate] @ vector == pytest.approx(
        scores[candidate], abs=1e-5
    )


def test_raw_titles_stand_for_clicks(run, ranker, visit):
    user, clicks, scores = visit
    ranked = ranker.recommend(titles=ranker.articles["title"][clicks].tolist(), user=user, k=10_000)
    # A raw title has no entities or category, which CAUM reads.
    same = np.allclose(ranked["score"][scores.index], scores, atol=1e-5)
    assert same == (run.config.model != "caum")
    with pytest.raises(nnr_jax.InputError, match="raw title in `titles`"):
        ranker.recommend(["no such id"])


def test_an_explanation_accounts_for_the_score(run, ranker, visit):
    user, clicks, scores = visit
    why = ranker.explain(scores.index[0], clicks, user=user)
    assert why.score == pytest.approx(scores.iloc[0], abs=1e-5)
    assert why.clicks["id"].tolist() == clicks
    np.testing.assert_allclose(
        why.words.groupby("position")["attention"].sum(), [1] * (len(clicks) + 1), atol=1e-5
    )
    if run.config.fusion == "late":
        assert why.clicks["share"].sum() == pytest.approx(why.score, abs=1e-5)
    else:
        assert why.clicks["attention"].sum() == pytest.approx(1)
    assert why.plot()._repr_png_().startswith(b"\x89PNG")


def test_the_pure_encoders_give_the_same_scores(run, ranker):
    setup, params = nnr_jax.prepare(run.config, run.data), ranker.params

    @jax.jit
    def scores(model, params, clicks, candidates):
        clicked, shown = (nnr_jax.encode_news(model, params, rows) for rows in (clicks, candidates))

        def score_one(candidate):
            mask = jnp.ones((1, len(clicks)), bool)
            user = nnr_jax.encode_users(
                model, params, clicked[None], mask, candidate=candidate[None]
            )
            return nnr_jax.score(model, params, user[0], candidate)

        return jax.vmap(score_one)(shown)

    expected = ranker.recommend(setup.articles[:3], k=10_000)["score"][setup.articles[3:7]]
    np.testing.assert_allclose(
        scores(setup.model, params, np.arange(3), np.arange(3, 7)), expected, atol=1e-5
    )


def test_own_scan_and_vmap_over_the_pure_step_equal_train():
    config = tiny_config({"fusion": "late", "seeds": (3,), "train.epochs": 1, **ONE_GROUP})
    setup, run = nnr_jax.prepare(config), nnr_jax.train(config, quiet=True)

    def fit(model, batches, learning_rate):
        state = nnr_jax.init(model, 3, learning_rate=learning_rate)
        state, losses = jax.lax.scan(
            lambda now, batch: nnr_jax.step(model, now, batch), state, batches
        )
        return state.params, losses.mean()

    rates = jnp.array([config.train.learning_rate, 0.5])
    params, losses = jax.jit(jax.vmap(fit, (None, None, 0)))(setup.model, setup.epoch(3), rates)
    assert losses[0] == pytest.approx(run.history["loss"][0], rel=1e-5) != losses[1]
    params, batch = jax.tree.map(lambda array: array[0], params), next(setup.batches())
    assert setup.evaluate(params)["auc"] == pytest.approx(run.frame("valid")["auc"][3])
    descend = jax.jit(jax.value_and_grad(nnr_jax.loss, argnums=1))
    before, gradients = descend(setup.model, params, batch)
    moved = jax.tree.map(lambda array, gradient: array - 0.1 * gradient, params, gradients)
    assert descend(setup.model, moved, batch)[0] < before


def test_a_run_without_a_workdir_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = tiny_config({"fusion": "late", "seeds": (3,), "train.epochs": 1, **ONE_GROUP})
    run = nnr_jax.train(config, quiet=True)
    folder = Path(run)
    assert run.plot().axes[0].lines[0].get_ydata() == pytest.approx(
        100 * run.history["valid_auc"][0]
    )
    del run
    gc.collect()
    assert not folder.exists()
    assert not list(tmp_path.iterdir())


def test_reprs_say_what_a_thing_holds(run, ranker):
    assert "fusion = late" in repr(nnr_jax.load_config("nrms", {"fusion": "late"}))
    assert "model = nrms" in repr(nnr_jax.load_config("nrms"))
    assert repr(nnr_jax.prepare(run.config, run.data).logs).count("\n") == 0
    assert "epochs" not in repr(nnr_jax.load_config("nrms"))
    assert "test: 40 synthetic impressions" in repr(run.data)
    assert f"{run.frame()['auc'][0]:.4f}" in repr(run)
    assert f"{len(ranker.articles)} articles" in repr(ranker)
    assert "parameters: embeddings" in repr(nnr_jax.prepare(run.config, run.data))


def test_data_that_changed_since_it_was_loaded_is_refused(tmp_path):
    folder = shutil.copytree(tiny_config().data.train, tmp_path / "train")
    data = nnr_jax.load_data(tiny_config({"data.train": folder}), quiet=True)
    (folder / "behaviors.tsv").write_text((folder / "behaviors.tsv").read_text().partition("\n")[2])
    with pytest.raises(nnr_jax.InputError, match="load them again"):
        nnr_jax.prepare(tiny_config({"data.history_length": 3}), data)


def test_the_default_catalogue_has_every_article_of_the_files(run, ranker):
    files = (Path(run.config.data[split], "news.tsv") for split in ("train", "test"))
    ids = {line.partition("\t")[0] for file in files for line in file.read_text().splitlines()}
    assert set(ranker.articles.index) == ids


def test_the_types_that_calls_return_are_exported(run, ranker):
    results = nnr_jax.evaluate(run, run.data, quiet=True)
    made = {
        "Run": run,
        "Ranker": ranker,
        "Data": run.data,
        "Results": results,
        "Report": nnr_jax.report(run),
    }
    assert all(type(value) is getattr(nnr_jax, name) for name, value in made.items())
    assert results.splits["test"] == run.splits["test"]
