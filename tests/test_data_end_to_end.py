"""From files and frames to batches, runs and the command's messages."""

import itertools
import zipfile

import numpy as np
import pandas as pd
import pytest
from ebnerd_files import converted
from helpers import ONE_GROUP, load, tiny_config
from mind_files import TINY, as_lists, behavior_row, news_row, write_folder

import nnr_jax
from nnr_jax.batching.catalogue import Grouping
from nnr_jax.batching.negatives import Sampling
from nnr_jax.batching.training import Sampler
from nnr_jax.data import synthetic
from nnr_jax.data.fields import Fields
from nnr_jax.data.readers import mind
from nnr_jax.errors import InputError


def test_a_bad_file_gets_one_line_and_no_workdir(command, tmp_path):
    folder = write_folder(tmp_path / "data", [news_row("N1", "One")], [behavior_row(1, "", "N1-2")])
    arguments = (f"--config.data.train={folder}", "--workdir", tmp_path / "run")
    status, _, errors = command("train", "--config=nrms", *arguments)
    assert (status, errors.count("\n")) == (2, 1)
    assert "behaviors.tsv, line 1: N1-2 has a label other than 0 or 1" in errors
    assert not (tmp_path / "run").exists()


def test_the_command_generates_a_scaled_size(command, tmp_path, monkeypatch):
    monkeypatch.setitem(synthetic.SIZES, "demo", TINY)
    assert command("generate", "--scale=3", "--out", tmp_path)[0] == 0
    lines = (tmp_path / "train/behaviors.tsv").read_text().splitlines()
    assert len(lines) == 3 * TINY.train_impressions


def test_vectors_that_match_almost_no_word_are_refused(tmp_path):
    (tmp_path / "vectors.txt").write_text("Q1 1 2\nQ2 3 4\n")
    with pytest.raises(InputError, match=r"vectors\.txt matches almost no word \(0\.0%"):
        load(
            {"train": synthetic.cached(TINY) / "train"},
            Fields(("title",)),
            tmp_path / "vectors.txt",
        )


def test_frames_of_minds_files_give_the_same_tables_as_the_files():
    root, config = synthetic.cached(TINY), tiny_config({"model": "naml"})
    options = {"sep": "\t", "quoting": 3}
    articles = pd.read_csv(root / "test/news.tsv", names=mind.NEWS.order, **options)
    train, test = (
        pd.read_csv(root / split / "behaviors.tsv", names=mind.BEHAVIORS.order, **options)
        for split in ("train", "test")
    )
    data = nnr_jax.from_frames(articles, train, test=test, word_vectors=config.data.word_vectors)
    for name, log in nnr_jax.prepare(config).logs.items():
        same = nnr_jax.prepare(config, data).logs[name]
        np.testing.assert_equal(same.articles.fields, log.articles.fields)
        for column in ("history", "candidates", "labels"):
            assert as_lists(getattr(same.impressions, column)) == as_lists(
                getattr(log.impressions, column)
            )


def test_a_log_in_ebnerds_format_gives_the_same_run_and_its_own_submission(tmp_path):
    root = synthetic.cached(TINY)
    paths = {f"data.{name}": converted(root / name, tmp_path / name) for name in ("train", "test")}
    original, run = (nnr_jax.train(tiny_config(ONE_GROUP | own), quiet=True) for own in ({}, paths))
    np.testing.assert_allclose(run.frame()["auc"], original.frame()["auc"])
    unlabelled = converted(root / "test", tmp_path / "hidden/test", labelled=False)
    nnr_jax.predict(run, unlabelled, tmp_path / "ours.zip", quiet=True)
    nnr_jax.predict(original, root / "test", tmp_path / "mind.txt", quiet=True)
    with zipfile.ZipFile(tmp_path / "ours.zip") as archive:
        assert archive.namelist() == ["predictions.txt"]
        assert archive.read("predictions.txt") == (tmp_path / "mind.txt").read_bytes()


@pytest.mark.parametrize(
    ("size", "expected"),
    [(64, [2020, 1480, 17_900]), (256, [7890, 3930, 47_300]), (512, [15_900, 6060, 72_500])],
)
def test_the_small_size_has_mindsmalls_batches_within_a_tenth(size, expected, small_log):
    lengths = (small_log.articles.fields["title"] > 0).sum(axis=1)
    draws = Sampler(small_log, Grouping((), (), 50), size, Sampling(4)).draws(0, 1)
    counts = [
        (users.mask.sum() + len(pairs.users), len(articles), lengths[articles].sum())
        for ((articles,), _, (users,), (pairs,)), _ in itertools.islice(draws, 100)
    ]
    np.testing.assert_allclose(np.mean(counts, axis=0), expected, rtol=0.1)


@pytest.fixture(scope="module")
def small_log():
    folder = synthetic.cached(synthetic.SIZES["small"]) / "train"
    return load({"train": folder}, Fields(("title",)))[0]["train"]
