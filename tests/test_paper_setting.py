"""The paper's configs on the downloaded MIND do not start from random words unless asked to."""

import shutil

import pytest
from mind_files import TINY

import nnr_jax
from nnr_jax.data import synthetic
from nnr_jax.data.download import DATASETS


@pytest.fixture(autouse=True)
def mind_without_glove(tmp_path, monkeypatch):
    monkeypatch.setenv("NNR_JAX_CACHE", str(tmp_path / "cache"))
    for split in ("train", "test"):
        path = DATASETS["mind-small"].path(split).with_suffix("")
        shutil.make_archive(path, "zip", synthetic.cached(TINY) / split)


@pytest.mark.parametrize("words", [("train", "--config=nrms"), ("study", "--config=table2")])
def test_it_stops_with_the_download_command(words, command, tmp_path):
    status, _, errors = command(*words, "--workdir", tmp_path / "run")
    assert (status, errors.count("\n")) == (2, 1)
    assert "nnr-jax download glove" in errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("overrides", [{"data.word_vectors": None}, {"news.views": ("category",)}])
def test_it_goes_on_if_no_vectors_are_asked_for_or_no_words_are_read(overrides):
    setup = nnr_jax.prepare(nnr_jax.load_config("nrms", overrides))
    assert not setup.model.pretrained.tables
