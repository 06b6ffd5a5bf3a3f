"""`data.article_vectors`: its files, and the view that reads them."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ONE_GROUP, Rig, flags, tiny_config, tiny_data, tiny_vectors

import nnr_jax
from nnr_jax.data.article_vectors import vectors_of
from nnr_jax.data.readers import read_articles

ARTICLES = read_articles(pd.DataFrame({"id": [30, 10], "title": ["a", "b"]}))
IDS, VECTORS = [10, 20, 30], np.array([[1, 2], [3, 4], [5, 6]], np.float32)
FORMS = {
    "ebnerd.parquet": pd.DataFrame({"article_id": IDS, "document_vector": list(VECTORS)}),
    "more.parquet": pd.DataFrame({"id": map(str, IDS), "title": "a", "v": VECTORS.tolist()}),
    "wide.parquet": pd.DataFrame(VECTORS, pd.Index(IDS, name="id"), ["0", "1"]),
    "indexed.parquet": pd.DataFrame({"v": list(VECTORS)}, pd.RangeIndex(10, 31, 10, name="nid")),
    "twice.parquet": pd.DataFrame({"id": [*IDS, 10.0], "v": [*VECTORS, VECTORS[0]]}),
    "gap.parquet": pd.DataFrame({"id": IDS, "v": [VECTORS[0], None, VECTORS[2]]}),
    "numbers.npz": {"ids": IDS, "vectors": VECTORS},
    "bytes.npz": {"news_ids": np.array(IDS, "S"), "embeddings": VECTORS.astype(np.float16)},
}
FAULTS = {
    "vectors.csv": ({}, "must be a .parquet"),
    "no_ids.parquet": (pd.DataFrame({"v": list(VECTORS)}), "one column of ids"),
    "two.parquet": (pd.DataFrame({"id": IDS, "a": list(VECTORS), "b": list(VECTORS)}), "id, a, b"),
    "ragged.parquet": (pd.DataFrame({"id": [10, 30], "v": [[1.0], [1.0, 2.0]]}), "one width"),
    "clash.npz": ({"ids": [10, 30, 10], "v": VECTORS}, "two different vectors for '10'"),
    "short.npz": ({"ids": IDS[:2], "v": VECTORS}, "2 ids"),
    "objects.npz": ({"ids": np.array(IDS, object), "v": VECTORS}, "Python objects"),
    "others.npz": ({"ids": ["N10", "N20", "N30"], "v": VECTORS}, "own ids are like 'N10'"),
    "lacking.npz": ({"ids": IDS[:2], "v": VECTORS[:2]}, "1 of the 2 articles .* '30'"),
    "nan.npz": ({"ids": IDS, "v": VECTORS * [[np.nan], [1], [1]]}, "no finite vector .* '10'"),
}


def written(path, content):
    with path.open("wb") as file:
        content.to_parquet(file) if path.suffix == ".parquet" else np.savez(file, **content)
    return path


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_vectors_in_a_zip_too(name, tmp_path):
    (tmp_path / "in").mkdir()
    path = written(tmp_path / "in" / name, FORMS[name])
    shutil.make_archive(tmp_path / "all", "zip", tmp_path / "in")
    for place in (path, tmp_path / "all.zip" / name):
        assert vectors_of(ARTICLES, place, drop_missing=False).tolist() == [[5, 6], [1, 2]]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(name, tmp_path):
    content, cause = FAULTS[name]
    with pytest.raises(nnr_jax.InputError, match=cause):
        vectors_of(ARTICLES, written(tmp_path / name, content), drop_missing=False)


def test_with_drop_missing_an_article_without_a_vector_gets_zeros(tmp_path):
    path = written(tmp_path / "lacking.npz", FAULTS["lacking.npz"][0])
    assert vectors_of(ARTICLES, path, drop_missing=True).tolist() == [[0, 0], [1, 2]]


def test_the_file_adds_its_view_unless_the_views_are_set():
    given = {"data.article_vectors": tiny_vectors()}
    assert Rig(given).config.news.views == ("title", "vectors")
    unused = Rig(given | {"news.views": ("title",)}).setup.experiment.settings.asked_in_vain
    assert "data.article_vectors" in unused
    with pytest.raises(nnr_jax.InputError, match=r"needs the file data\.article_vectors"):
        Rig({"news.views": ("vectors",)})


def test_the_command_trains_on_vectors_alone_and_knows_its_file(command, tmp_path):
    file, run = shutil.copy(tiny_vectors(), tmp_path / "vectors.npz"), tmp_path / "run"
    settings = {"data.article_vectors": file, "news.views": "vectors", "fusion": "late"}
    training = ("train", *flags(settings | ONE_GROUP), "--workdir", run)
    testing = ("evaluate", "--workdir", run, "--data", tiny_config().data.test)
    assert command(*training)[0] == 0
    status, tested, _ = command(*testing)
    assert status == 0
    assert f"{nnr_jax.load_run(run).frame()['auc'][0]:.4f}" in tested

    ranker = nnr_jax.load_run(run).ranker()
    stored = dict(np.load(file))
    twin = {"id": ["new"], "title": [""], "article_vectors": [stored["vectors"][0]]}
    ranker.add_articles(pd.DataFrame(twin))
    vectors = ranker.article_vectors()
    np.testing.assert_allclose(vectors.loc["new"], vectors.loc[stored["ids"][0]], atol=1e-6)
    assert len(vectors) == len(tiny_data().articles().articles) + 1

    np.savez(file, **stored | {"vectors": -stored["vectors"]})
    assert "article_vectors_fingerprint" in command(*training)[2]
    assert "has moved or changed" in command(*testing)[2]
    assert command(*testing, "--article_vectors", tiny_vectors())[1] == tested
    assert "is an input" in command(*testing, "--out", file, "--article_vectors", file)[2]
