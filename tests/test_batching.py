import numpy as np
import pytest
from helpers import Rig, first, ragged, take, with_columns
from mind_files import as_lists

from nnr_jax.batching import evaluation
from nnr_jax.batching.batch import shape_of
from nnr_jax.batching.catalogue import LengthGroups
from nnr_jax.batching.negatives import sample_negatives
from nnr_jax.batching.shapes import BucketShapes, fill


@pytest.fixture(scope="module")
def rig():
    return Rig()


def sampled_lists(sampler, seed, epoch):
    """Each impression's lists of a click and its negatives, as rows of the article table."""
    article_at = np.argsort(sampler.articles.place)
    for batch, lists, mask in map(first, sampler.epoch([seed], epoch)):
        places = np.concatenate(batch.articles)
        shown = article_at[places[np.concatenate([pairs.candidates for pairs in batch.pairs])]]
        yield from (
            shown[row[real]].tolist() for row, real in zip(lists, mask, strict=True) if real.any()
        )


def test_an_epoch_has_every_click_once_with_negatives_from_its_own_impression(rig):
    impressions = rig.log.impressions
    clicked = as_lists(impressions.candidates.where(impressions.labels.values))
    ignored = as_lists(impressions.candidates.where(~impressions.labels.values))
    sampled = list(sampled_lists(rig.sampler(), seed=0, epoch=1))
    assert sorted([row[0] for row in lists] for lists in sampled) == sorted(clicked)
    for lists in sampled:
        clicks, negatives = [row[0] for row in lists], {n for row in lists for n in row[1:]}
        assert any(
            clicks == c and negatives <= set(n) for c, n in zip(clicked, ignored, strict=True)
        )


def test_order_and_negatives_depend_on_the_seed_and_the_epoch_alone(rig):
    def sample(seed, epoch):
        return list(sampled_lists(rig.sampler(), seed, epoch))

    assert sample(0, 1) == sample(0, 1)
    assert sorted(sample(0, 1)) != sorted(sample(0, 2))
    assert sorted(sample(0, 1)) != sorted(sample(1, 1))


def test_negatives_repeat_only_where_there_are_too_few():
    pool = ragged([range(10), [20, 21, 22]])
    drawn = sample_negatives(pool, np.array([8, 4]), np.random.default_rng(0))
    assert len(set(drawn[:8])) == 8
    assert set(drawn[8:]) == {20, 21, 22}


def test_a_batch_holds_each_article_once(rig):
    batch = next(rig.sampler().draws(0, 1)).batch
    assert all(len(set(rows)) == len(rows) for rows in batch.articles)
    assert sum(map(len, batch.articles)) < sum(len(pairs.users) for pairs in batch.pairs) + sum(
        users.mask.sum() for users in batch.users
    )


def test_rows_join_the_shortest_group_that_fits():
    groups = LengthGroups.fit(np.array([0, 8, 9, 30, 11]), edges=(10, 8, 14, 18, 40), limit=30)
    assert groups.lengths == (8, 10, 14, 30)
    assert groups.of_row.tolist() == [0, 0, 1, 3, 2]


def test_longer_groups_fill_their_spare_capacity_with_shorter_rows():
    starts, one_each = np.array([0, 5, 8, 10]), np.arange(11)
    assert fill(starts, one_each, capacity=np.array([9, 4, 3])).tolist() == [0, 3, 7, 10]
    # No row ever moves to a shorter group, even where its own is over-full.
    assert fill(starts, one_each, capacity=np.array([9, 1, 1])).tolist() == starts.tolist()
    assert fill(starts, 5 * one_each, capacity=np.array([9, 9, 19])).tolist() == [0, 5, 7, 10]


def test_an_outlier_gets_a_shape_without_widening_the_others():
    needs = np.random.default_rng(0).poisson([1000, 400], (96, 2))
    needs[0, 1] = 50_000
    shapes = BucketShapes.fit(needs)
    assert (shapes.usual < [1200, 800]).all()
    assert shapes.shape_for(needs[0])[0] == shapes.overflow[0]
    assert 50_000 <= shapes.shape_for(needs[0])[1] < 100_000


def test_many_epochs_need_at_most_two_shapes(rig):
    sampler = rig.sampler()
    batches = [first(batch) for epoch in range(40) for batch in sampler.epoch([0, 1], epoch)]
    assert len({(*shape_of(batch.batch), batch.lists.shape) for batch in batches}) <= 2


def test_evaluation_encodes_a_returning_user_once(rig):
    log = take(rig.log, [0, 0, 0])
    log = with_columns(log, history=ragged([[1, 2], [3], [1, 2]]))
    (batch,) = evaluation.Chunks.of(log, rig.grouping).batches
    assert len(batch.users[0].ids) == 2


def test_scores_do_not_depend_on_where_chunks_end(rig, monkeypatch):
    log = rig.logs["test"]
    whole = rig.scores(log)
    monkeypatch.setattr(evaluation, "PAIRS_PER_CHUNK", 7)
    monkeypatch.setattr(evaluation, "PERSONALISED_PAIRS_PER_CHUNK", 7)
    assert len(evaluation.Chunks.of(log, rig.grouping).batches) > 20
    np.testing.assert_allclose(rig.scores(log).values, whole.values, atol=1e-5)
