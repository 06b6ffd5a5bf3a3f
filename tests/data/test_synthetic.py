import dataclasses

import numpy as np
import pytest
from mind_files import TINY, as_lists, read

from nnr_jax.data import synthetic
from nnr_jax.data.fields import Fields
from nnr_jax.data.readers import fingerprints
from nnr_jax.data.split import held_out
from nnr_jax.errors import InputError


def test_the_seed_fixes_the_bytes(tmp_path):
    synthetic.generate(TINY, tmp_path)
    same, other = synthetic.cached(TINY), synthetic.cached(dataclasses.replace(TINY, seed=1))
    assert fingerprints(tmp_path / "train") == fingerprints(same / "train")
    assert fingerprints(tmp_path / "train") != fingerprints(other / "train")


def test_the_files_have_every_view_and_say_that_they_are_synthetic():
    log = read(synthetic.cached(TINY) / "train")
    fields = Fields(("abstract", "entities", "word_entities")).tokenize(log).fields
    assert log.synthetic
    assert fields["abstract"].lengths.mean() > 10
    assert set(fields["word_entities"].values) - {""} == set(fields["entities"].values) != set()
    assert all(len(set(row)) == len(row) for row in as_lists(log.impressions.candidates))


def test_generate_scales_a_size(tmp_path, monkeypatch):
    monkeypatch.setitem(synthetic.SIZES, "demo", TINY)
    synthetic.generate_data(tmp_path, scale=3)
    assert len(read(tmp_path / "train").impressions) == 3 * TINY.train_impressions


def test_generate_overwrites_nothing(tmp_path):
    (tmp_path / "mine").touch()
    for out in (tmp_path, tmp_path / "mine"):
        with pytest.raises(InputError, match="not empty"):
            synthetic.generate_data(out)


def test_the_small_size_matches_mindsmall_within_a_tenth():
    def statistics(values):
        return [values.mean(), *np.percentile(values, [10, 50, 90, 99, 100])]

    def assert_matches(measured, expected):
        np.testing.assert_allclose(measured, expected, rtol=0.1)

    log = read(synthetic.cached(synthetic.SIZES["small"]) / "train")
    impressions, fields = log.impressions, Fields(("title",))
    titles, labels = fields.tokenize(log).fields["title"], impressions.labels
    assert_matches(statistics(impressions.full_history_lengths), [32.5, 4, 18, 78, 202, 558])
    assert_matches((impressions.full_history_lengths == 0).mean(), 0.02)
    assert_matches(statistics(labels.lengths), [37.1, 4, 24, 91, 164, 276])
    assert_matches(statistics(labels.count(labels.values)), [1.5, 1, 1, 3, 6, 18])
    assert_matches(statistics(titles.lengths), [11.7, 7, 11, 16, 22, 30])
    assert_matches([len(titles), len(set(titles.values))], [51_282, 31_027])


@pytest.mark.parametrize("size", ["demo", "small"])
def test_the_last_calendar_day_validates(size):
    times = read(synthetic.cached(synthetic.SIZES[size]) / "train").impressions.times
    np.testing.assert_array_equal(held_out(times), times >= np.datetime64("2019-11-14"))
