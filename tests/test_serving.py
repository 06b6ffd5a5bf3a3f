"""Recommending for one user and for many, a catalogue that grows, and exported models."""

import json
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ONE_GROUP, snapshot, tiny_config, tiny_vectors
from tiny_bert import tiny_bert

import nnr_jax
from nnr_jax.runs.serving import index, products

pytestmark = pytest.mark.xdist_group("runs")
SETTINGS = {"seeds": (0, 1), "train.learning_rate": 0.03, **ONE_GROUP}
# Scores every impression of a log from an export. It may not import nnr_jax.
ALONE = """
import json, sys
from pathlib import Path
import jax, numpy as np, pandas as pd

sys.modules["nnr_jax"] = sys.modules["flax"] = None
folder, log = map(Path, sys.argv[1:])
about = json.loads((folder / "export.json").read_text())
articles = pd.read_parquet(folder / "articles.parquet").set_index("id")
users = pd.read_parquet(path).set_index("id") if (path := folder / "users.parquet").exists() else {}
rows = pd.read_csv(log, sep="\\t", names=["id", "user", "time", "history", "shown"])
rows = rows.assign(shown=rows.shown.str.split()).explode("shown").fillna("")
length, shown = about["history_length"], articles.index.get_indexer(rows.shown.str[:-2])
histories = [articles.index.get_indexer(text.split()[-length:]) for text in rows.history]
clicks = np.array([np.pad(own, (0, length - len(own))) for own in histories])
mask = np.arange(length) < np.array(list(map(len, histories)))[:, None]
columns = {name: np.stack(articles[name]) for name in articles}
times = pd.to_datetime(rows.time, format="mixed").to_numpy("datetime64[s]")
readers = {"time": times.astype(np.int32)}
for name in users:
    table = np.stack([*users[name], 0 * users[name].iloc[0]])
    readers[name] = table[users.index.get_indexer(rows.user)]

def call(name, given):
    function = jax.export.deserialize(bytearray((folder / f"{name}.jax").read_bytes()))
    return np.asarray(function.call({key: given[key] for key in about["inputs"][name]}))

def vectors(places):
    if "vector" in columns:
        return columns["vector"][places]
    given = {name: table[places.ravel()] for name, table in columns.items()}
    given |= {name: own.repeat(places[0].size, axis=0) for name, own in readers.items()}
    return call("news_encoder", given).reshape(*places.shape, -1)

if "vector" in columns:
    np.testing.assert_allclose(call("news_encoder", columns), columns["vector"], atol=1e-5)
given = readers | {"clicks": vectors(clicks), "mask": mask, "candidate": vectors(shown)}
given["count_in_history"] = np.float32(((clicks == shown[:, None]) & mask).sum(axis=1))
for prefix, places in (("clicks_", clicks), ("candidate_", shown)):
    given |= {prefix + name: table[places] for name, table in columns.items()}
print(json.dumps(call("scorer", given | {"user": call("user_encoder", given)}).tolist()))
"""


class Everything(nn.Module):
    @nn.compact
    def __call__(self, user, candidate, clicks, mask, time, category_one_hot, count_in_history):
        best = jnp.einsum("pcw,pw->pc", clicks, candidate).max(axis=1, where=mask, initial=0)
        rest = nn.Dense(1)(category_one_hot)[:, 0] + time % 7 / 7 + count_in_history
        return (user * candidate).sum(axis=-1) + best + rest


@pytest.fixture(scope="module")
def run():
    return nnr_jax.train(tiny_config(SETTINGS), quiet=True)


@pytest.fixture(
    scope="module",
    params=["nrms", *(pytest.param(name, marks=pytest.mark.slow) for name in ("npa", "dkn"))],
)
def any_run(request, run):
    config = tiny_config(SETTINGS | {"model": request.param, "seeds": (0,), "train.epochs": 1})
    return run if request.param == "nrms" else nnr_jax.train(config, quiet=True)


def assert_same(found, expected):
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found["score"], expected["score"], atol=1e-5)


def test_recommendations_are_the_best_products_that_were_not_clicked(run):
    ranker = run.ranker()
    clicks = list(ranker.articles.index[:20])  # More than the model reads.
    scores = ranker.article_vectors() @ ranker.user_vectors({"U": clicks}).iloc[0]
    expected = scores.sort_values(ascending=False).to_frame("score")
    assert_same(ranker.recommend(clicks, k=10**6), expected.drop(clicks))
    assert_same(ranker.recommend(clicks, k=5), expected.drop(clicks)[:5])
    assert_same(ranker.recommend(clicks, k=30, keep_clicked=True), expected[:30])


def test_candidates_narrow_the_ranking_and_many_users_get_what_each_would(any_run, monkeypatch):
    monkeypatch.setattr(index, "USERS_PER_CHUNK", 2)
    ranker = any_run.ranker()
    ids, users = list(ranker.articles.index), any_run.by_impression()["user"].unique()[:5]
    histories = {user: ids[n : 4 * n + 1] for n, user in enumerate(users)}
    pool = [*ids[:40:3], ids[3]]
    many = ranker.recommend_many(histories, k=3)
    narrowed = ranker.recommend_many(histories, k=50, candidates=pool)
    assert many["rank"].tolist() == [1, 2, 3] * 5
    for user, clicks in histories.items():
        whole = ranker.recommend(clicks, k=len(ids), user=user)
        assert_same(many[many["user"] == user].set_index("id"), whole[:3])
        among = whole[whole.index.isin(pool)]
        assert_same(ranker.recommend(clicks, k=50, candidates=pool, user=user), among)
        assert_same(narrowed[narrowed["user"] == user].set_index("id"), among)


def test_added_articles_rank_as_if_they_had_always_been_there(any_run):
    articles = any_run.data.articles().articles[["id", "title", "category"]]
    clicks, whole = list(articles["id"][-3:]), any_run.ranker(articles=articles)
    outdated = articles[:50].assign(title=["An old headline", *articles["title"][1:50]])
    grown = any_run.ranker(articles=outdated)
    grown.recommend(articles["id"][:2])
    grown.add_articles(articles[50:])
    grown.add_articles(articles[:1])
    with pytest.raises(nnr_jax.InputError):
        grown.add_articles(articles.drop(columns="id"))
    assert grown.articles.sort_index().equals(whole.articles.sort_index())
    scores = [ranker.recommend(clicks, k=10**6)["score"].sort_index() for ranker in (grown, whole)]
    pd.testing.assert_series_equal(*scores, atol=1e-5)
    candidate = articles["id"][0]
    assert grown.explain(candidate, clicks).score == pytest.approx(scores[1][candidate], abs=1e-5)


@pytest.mark.parametrize("spread", [1, 1e-3, 0], ids=["shortlisted", "too_close", "all_alike"])
def test_the_way_through_coarse_vectors_is_exact(spread):
    random = np.random.default_rng(0)
    vectors = np.float32(5 + spread * random.normal(size=(3000, 24)))
    vectors[:, 0] = 5 + 40 * (np.arange(3000) % 2)  # This takes up all of the digits' range.
    find, coarse = (
        jax.jit(products.top_products_of_one, static_argnums=4),
        products.coarsened(vectors),
    )
    for user in np.float32(random.normal(size=(20, 1, 24))):
        scores, rows = find(user, vectors, coarse, 2500, 8)
        exact = vectors[:2500].astype(float) @ user[0]
        np.testing.assert_allclose(exact[rows[0]], np.sort(exact)[::-1][:8], atol=1e-4)
        np.testing.assert_allclose(scores[0], exact[rows[0]], atol=1e-4)


def test_a_long_catalogue_gives_the_same_after_it_has_grown(run, monkeypatch):
    ranker = run.ranker()
    clicks = list(ranker.articles.index[:2])
    expected = ranker.recommend(clicks, k=2)
    monkeypatch.setattr(index, "LONG_CATALOGUE", 0)
    assert_same(ranker.recommend(clicks, k=2), expected)
    ranker.add_articles(ranker.articles[2:12])
    assert_same(ranker.recommend(clicks, k=2), expected)


def test_wrong_requests_are_refused(run):
    ranker = run.ranker()
    clicks = list(ranker.articles.index[:2])
    for action, cause in [
        (lambda: ranker.recommend(clicks, candidates=["nowhere"]), "'nowhere' is not in"),
        (lambda: ranker.recommend(clicks, candidates=[]), "at least one of the `candidates`"),
        (lambda: ranker.recommend(clicks, candidates=clicks[0]), "as a list"),
        (lambda: ranker.recommend_many([clicks]), "a dict"),
        (lambda: ranker.recommend_many({"U1": clicks, "U2": []}), "'U2' has no clicks"),
    ]:
        with pytest.raises(nnr_jax.InputError, match=cause):
            action()
    assert ranker.recommend(clicks, candidates=clicks).empty


def assert_reproduced(run, folder, tmp_path):
    test = run.config.data.test
    nnr_jax.predict(run, test, tmp_path / "scores.csv", quiet=True)
    words = [sys.executable, "-c", ALONE, folder, f"{test}/behaviors.tsv"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    expected = pd.read_csv(tmp_path / "scores.csv")["score"]
    np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-4)


def test_jax_alone_reproduces_the_scores_of_predict(run, command, tmp_path, monkeypatch):
    out = tmp_path / "export"
    assert command("export", "--workdir", run.workdir.path, "--out", out)[0] == 0
    assert_reproduced(run, out, tmp_path)
    first = pd.read_parquet(out / "articles.parquet").iloc[0]
    words = {n: word for word, n in json.loads((out / "tokens.json").read_text())["words"].items()}
    title = run.ranker().articles["title"][first["id"]].lower()
    assert all(words[n] in title for n in first["title"] if n > 1)

    before = snapshot(out)
    assert "exists already" in command("export", "--workdir", run.workdir.path, "--out", out)[2]
    assert snapshot(out) == before
    with pytest.raises(nnr_jax.InputError, match="one seed"):
        nnr_jax.export(run, tmp_path / "all", seed="all")
    monkeypatch.setattr("nnr_jax.runs.serving.export.MOST_BYTES", 1000)
    with pytest.raises(nnr_jax.InputError, match="give fewer"):
        nnr_jax.export(run, tmp_path / "large")
    assert not (tmp_path / "large").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        lambda: {"model": "npa", "user.encoder": "lstur_con"},
        lambda: {"model": "dkn", "user.encoder": "miner", "data.article_vectors": tiny_vectors()},
        lambda: {"model": "caum", "user.scorer": Everything(), "language_model.name": tiny_bert()},
    ],
    ids=["personalised", "candidate_aware", "own_scorer"],
)
def test_every_kind_of_model_is_exported(settings, tmp_path):
    untrained = {"seeds": (0,), "train.epochs": 0, "train.validate_untrained": True}
    run = nnr_jax.train(tiny_config(SETTINGS | untrained | settings()), quiet=True)
    nnr_jax.export(run, tmp_path / "export", quiet=True)
    assert_reproduced(run, tmp_path / "export", tmp_path)
