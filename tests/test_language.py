import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import ONE_GROUP, Rig, first, tiny_config
from tiny_bert import LAYERS, WIDTH, tiny_bert, write_bert

import nnr_jax
from nnr_jax.data import synthetic
from nnr_jax.data.fields import PIECES
from nnr_jax.models import RECIPES
from nnr_jax.models.build import abstract_params
from nnr_jax.models.language.bert import LENGTH, TunedLayers
from nnr_jax.models.language.files import ModelFiles
from nnr_jax.models.language.titles import Titles
from nnr_jax.training.replicas import init_all
from nnr_jax.training.step import Replica

pytestmark = pytest.mark.xdist_group("language")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SYLLABIC = ["baba dedi fo", "", "ku " * 40, "unknown bo", "zuzu"]
REAL = ["Storm closes 3 ports in Århus, naïve forecasts say", "", "東京 🙂 " + "very long " * 30]


def settings(tuned=0, name=None, **more):
    own = {"language_model.name": name or tiny_bert(), "language_model.tuned_layers": tuned}
    return {**own, "fusion": "late", **ONE_GROUP, **more}


def last_states(name, titles, tuned, length=16):
    """Through the frozen layers as the data stage runs them, then through the tuned ones."""
    files = ModelFiles.find(name)
    reader = Titles(files, files.bert(length, tuned, "mean"))
    vocabulary, (_, (ids, frozen)) = reader.read([titles[:1], titles], None)
    rows = np.concatenate(
        [np.zeros((2, reader.bert.width), "f"), vocabulary.pretrained.values, frozen]
    )
    params = {"params": reader.tuned_weights()}
    return jax.jit(TunedLayers(reader.bert).apply)(params, rows[ids], ids != 0), ids != 0


def assert_equals_transformers(name, titles, pieces, tuned_choices):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    model = transformers.AutoModel.from_pretrained(name).eval()
    with torch.no_grad():
        expected = [model(torch.tensor([ids])).last_hidden_state[0].numpy() for ids in pieces]
    for tuned in tuned_choices:
        states, mask = last_states(name, titles, tuned)
        for found, real, own in zip(states, mask, expected, strict=True):
            wanted = own if tuned else own.mean(axis=0, keepdims=True)
            np.testing.assert_allclose(found[real], wanted, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
def test_every_way_of_tuning_starts_from_the_states_of_transformers(kind):
    pieces = ModelFiles.find(tiny_bert(kind)).tokenize(SYLLABIC, 16)
    assert [len(ids) for ids in pieces] == [7, 2, 16, 4, 4]
    assert {(ids[0], ids[-1]) for ids in pieces} == {(0, 2)}
    assert_equals_transformers(tiny_bert(kind), SYLLABIC, pieces, (0, 1, LAYERS, "all"))


@pytest.fixture(scope="module")
def minilm():
    try:
        return str(ModelFiles.find(MINILM).folder)
    except nnr_jax.InputError as error:
        pytest.skip(str(error))


@pytest.mark.slow
def test_minilm_from_the_hub_equals_transformers(minilm):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(MINILM)
    pieces = tokenizer(REAL, truncation=True, max_length=16)["input_ids"]
    assert_equals_transformers(minilm, REAL, pieces, (0, 2, "all"))


@pytest.mark.slow
def test_the_head_of_minilm_learns_a_planted_signal(minilm):
    sizes = {"users": 3000, "articles": 3000, "words": 200, "entities": 60, "topics": 6}
    root = synthetic.cached(synthetic.Spec(6000, 600, **sizes, popularity=False, signal=("text",)))
    data = {"data.train": root / "train", "data.test": root / "test", "seeds": (0,)}
    untrained, trained = (
        nnr_jax.train(nnr_jax.load_config("minilm", data | more), quiet=True).frame()["auc"][0]
        for more in ({"train.epochs": 0}, {"train.epochs": 3})
    )
    print(f"{untrained:.3f} to {trained:.3f}")
    assert trained >= untrained + 0.05


def test_old_names_and_a_task_models_prefix_read_the_same(tmp_path):
    def rename(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    found, _ = last_states(str(write_bert(tmp_path, rename=rename)), SYLLABIC, 0)
    np.testing.assert_array_equal(found, last_states(tiny_bert(), SYLLABIC, 0)[0])


def test_seeds_hold_only_the_tuned_layers_and_start_them_pretrained():
    rig = Rig(settings(tuned=1))
    states = init_all(rig.model, [Replica(s, 0.01, 1.0) for s in (0, 1)])
    tuned = states.params["news_encoder"]["title_bert"]["tuned"]
    assert (list(states.params), list(tuned)) == (["news_encoder"], [f"layer_{LAYERS - 1}"])
    given = rig.model.pretrained.layers["news_encoder"]["title_bert"]["tuned"]
    for both, one in zip(jax.tree.leaves(tuned), jax.tree.leaves(given), strict=True):
        np.testing.assert_array_equal(both, [one, one])


@pytest.mark.parametrize("tuned", [0, 2, "all"])
def test_the_untrained_model_scores_by_the_mean_cosine(tuned):
    rig = Rig(settings(tuned, **{"news.width": WIDTH}))
    log, config = rig.logs["test"], rig.config
    news = pd.read_csv(
        f"{config.data.test}/news.tsv", sep="\t", header=None, index_col=0, quoting=3
    )
    titles = news[3][log.articles.ids].tolist()
    vectors = np.asarray(last_states(tiny_bert(), titles, 0, config.data.title_length)[0][:, 0])
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    history, shown = log.impressions.history, log.impressions.candidates
    cosines = [
        vectors[shown[n]] @ vectors[history[n]].sum(axis=0) / max(len(history[n]), 1)
        for n in range(len(shown))
    ]
    states = init_all(rig.model, [Replica(0, 0.01, 1.0)])
    scores = rig.scores(log, first(states.params)).values
    np.testing.assert_allclose(scores / LENGTH**2, np.concatenate(cosines), atol=1e-5)


@pytest.mark.parametrize("name", RECIPES)
def test_it_replaces_the_title_encoder_of_every_model(name):
    rig = Rig(settings(model=name, fusion="early"))
    own = [layer for layer in abstract_params(rig.recommender)["news_encoder"] if "title" in layer]
    assert own == ["title_bert"]
    assert "words" not in rig.vocabularies


def test_titles_are_encoded_once_across_logs_and_runs(tmp_path, monkeypatch):
    encoded, states = [], Titles._states
    monkeypatch.setenv("NNR_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr("nnr_jax.models.language.titles.FEWEST_CACHED", 1)
    monkeypatch.setattr(
        Titles, "_states", lambda s, texts: encoded.extend(texts) or states(s, texts)
    )
    one, other = (nnr_jax.prepare(tiny_config(settings(1))).logs["test"].articles for _ in range(2))
    assert 100 < len(encoded) == len(set(encoded))
    np.testing.assert_array_equal(one.frozen[PIECES], other.frozen[PIECES])


@pytest.mark.slow
@pytest.mark.parametrize("tuned", [0, "all"])
def test_a_run_needs_the_very_files_that_it_trained_with(tuned, tmp_path):
    model, workdir = write_bert(tmp_path / "model"), tmp_path / "run"
    config = tiny_config(settings(tuned, str(model)))
    auc = nnr_jax.train(config, workdir, quiet=True).splits["test"]["auc"]
    moved = shutil.copytree(model, tmp_path / "moved")
    write_bert(model, seed=1)
    with pytest.raises(nnr_jax.InputError, match="fingerprint"):
        nnr_jax.train(config, workdir, quiet=True)
    with pytest.raises(nnr_jax.InputError, match="not those that the run trained with"):
        nnr_jax.evaluate(workdir, config.data.test, quiet=True)
    again = nnr_jax.evaluate(workdir, config.data.test, language_model=moved, quiet=True)
    assert again.splits["test"]["auc"] == pytest.approx(auc)

    ranker = nnr_jax.load_run(workdir, language_model=moved).ranker()
    click, title = ranker.articles.index[0], ranker.articles["title"].iloc[0]
    by_id = ranker.recommend([click], k=3)
    by_title = ranker.recommend(titles=[title], k=4).drop(index=click, errors="ignore")[:3]
    pd.testing.assert_frame_equal(by_id, by_title, atol=1e-4)
    assert ranker.explain(by_id.index[0], [click]).score == pytest.approx(
        by_id["score"].iloc[0], rel=1e-4
    )
    assert "NRMS (language_model.name=model)" in repr(nnr_jax.report(workdir))


@pytest.mark.slow
def test_a_report_does_not_take_a_language_model_for_the_effect_of_fusion():
    configs = (tiny_config(ONE_GROUP), tiny_config(settings()))
    report = nnr_jax.report([nnr_jax.train(config, quiet=True) for config in configs])
    assert report.results["language_model.name"].nunique() == 2
    assert report.effects.empty


@pytest.mark.parametrize(
    ("modes", "pooling"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "first"),
        ({"pooling_mode": "max"}, "max"),
        (None, "mean"),
    ],
)
def test_a_models_own_pooling_is_the_default(modes, pooling, tmp_path):
    (write_bert(tmp_path) / "1_Pooling").mkdir()
    if modes:
        (tmp_path / "1_Pooling/config.json").write_text(json.dumps(modes))
    config = tiny_config(settings(name=str(tmp_path)))
    assert nnr_jax.prepare(config).recommender.parts.news.bert.pooling == pooling
    config.language_model.pooling = "mean"
    assert nnr_jax.prepare(config).recommender.parts.news.bert.pooling == "mean"


def edit_config(**changes):
    def edit(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit


@pytest.mark.parametrize(
    ("damage", "more", "cause"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), {}, "has no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("version 1"), {}, "is damaged"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), {}, "not a tokenizer"),
        (edit_config(model_type="gpt2"), {}, "bert, roberta, xlm-roberta"),
        (edit_config(hidden_act="relu"), {}, "hidden_act"),
        (edit_config(intermediate_size=5), {}, "the size that config.json gives"),
        (edit_config(num_hidden_layers=4), {}, "has no encoder.layer.3"),
        (edit_config(), {"language_model.tuned_layers": 4}, "the model has 3"),
        (edit_config(), {"language_model.tuned_layers": "top"}, "or 'all'"),
        (edit_config(), {"language_model.tuned_layers": -1}, "or 'all'"),
        (edit_config(), {"data.title_length": 50}, "from 3 to 40"),
        (edit_config(), {"news.views": ("abstract",)}, "reads the title"),
        (edit_config(), {"language_model.name": None}, "no language_model.name"),
        (edit_config(), {"language_model.name": "/no/such/folder"}, "is not a folder"),
    ],
)
def test_a_mistake_is_named(damage, more, cause, tmp_path):
    damage(write_bert(tmp_path))
    with pytest.raises(nnr_jax.InputError, match=cause):
        nnr_jax.prepare(tiny_config(settings(name=str(tmp_path)) | more))
