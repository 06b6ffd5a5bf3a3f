import dataclasses
import itertools

import numpy as np
from helpers import TINY, as_lists

from nnr_jax.batching.catalogue import Grouping
from nnr_jax.batching.sampler import Sampler
from nnr_jax.data import mind, synthetic
from nnr_jax.data.dataset import load_dataset
from nnr_jax.data.fields import Fields
from nnr_jax.data.split import split


def test_the_seed_fixes_the_bytes(tmp_path):
    synthetic.generate(TINY, tmp_path)
    same, other = synthetic.cached(TINY), synthetic.cached(dataclasses.replace(TINY, seed=1))
    assert mind.fingerprints(tmp_path / "train") == mind.fingerprints(same / "train")
    assert mind.fingerprints(tmp_path / "train") != mind.fingerprints(other / "train")


def test_the_files_have_every_view_and_say_that_they_are_synthetic():
    folder = mind.read_folder(synthetic.cached(TINY) / "train", 50)
    fields = Fields(("abstract", "entities", "word_entities")).extract(folder.news)
    assert folder.synthetic
    assert fields["abstract"].lengths.mean() > 10
    assert set(fields["word_entities"].values) - {""} == set(fields["entities"].values) != set()
    assert all(len(set(row)) == len(row) for row in as_lists(folder.impressions.candidates))


def test_generate_scales_a_size(command, tmp_path, monkeypatch):
    monkeypatch.setitem(synthetic.SIZES, "demo", TINY)
    assert command("generate", "--scale=3", "--out", tmp_path)[0] == 0
    assert len(mind.read_folder(tmp_path / "train", 50).impressions) == 3 * TINY.train_impressions


def test_generate_overwrites_nothing(command, tmp_path):
    (tmp_path / "mine").touch()
    status, _, errors = command("generate", "--out", tmp_path)
    assert status == 2
    assert "not empty" in errors


def test_the_small_size_matches_mindsmall_within_a_tenth():
    def statistics(values):
        return [values.mean(), *np.percentile(values, [10, 50, 90, 99, 100])]

    def assert_matches(measured, expected):
        np.testing.assert_allclose(measured, expected, rtol=0.1)

    folder = mind.read_folder(synthetic.cached(synthetic.SIZES["small"]) / "train", 50)
    impressions, fields = folder.impressions, Fields(("title",))
    titles, labels = fields.extract(folder.news)["title"], impressions.labels
    assert_matches(statistics(impressions.full_history_lengths), [32.5, 4, 18, 78, 202, 558])
    assert_matches((impressions.full_history_lengths == 0).mean(), 0.02)
    assert_matches(statistics(labels.lengths), [37.1, 4, 24, 91, 164, 276])
    assert_matches(statistics(labels.count(labels.values)), [1.5, 1, 1, 3, 6, 18])
    assert_matches(statistics(titles.lengths), [11.7, 7, 11, 16, 22, 30])
    assert_matches([len(titles), len(set(titles.values))], [51_282, 31_027])

    log = load_dataset(split({"train": [folder]}, print), fields, None, print).logs["train"]
    lengths = (log.articles.fields["title"] > 0).sum(axis=1)
    per_batch = {64: [2020, 1480, 17_900], 256: [7890, 3930, 47_300], 512: [15_900, 6060, 72_500]}
    for size, expected in per_batch.items():
        draws = Sampler(log, Grouping((), (), 50), size, negatives=4).draws(0, 1)
        counts = [
            (users.mask.sum() + len(pairs.users), len(articles), lengths[articles].sum())
            for ((articles,), _, (users,), (pairs,)), _ in itertools.islice(draws, 100)
        ]
        assert_matches(np.mean(counts, axis=0), expected)
