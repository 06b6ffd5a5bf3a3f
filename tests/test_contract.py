"""What every registered model must satisfy, on data with every view."""

import dataclasses
import itertools

import chex
import jax
import numpy as np
import pytest
from helpers import (
    ONE_GROUP,
    Rig,
    first,
    ragged,
    take,
    tiny_vectors,
    with_columns,
    with_four_non_clicks,
)
from mind_files import as_lists
from plain import plain_loss, plain_scores
from tiny_bert import tiny_bert

from nnr_jax.batching.batch import shape_of
from nnr_jax.data.encoded import PADDING
from nnr_jax.data.fields import ALONG_TITLE
from nnr_jax.models import RECIPES
from nnr_jax.models.multi_view import VIEWS
from nnr_jax.runs.config.loading import default_values
from nnr_jax.runs.contract import rules
from nnr_jax.training.replicas import init_all, step_all
from nnr_jax.training.step import Replica, loss

# Whether a paper's user encoder reads clicks in order. A model that is not listed may do either.
READS_IN_ORDER = dict.fromkeys(("npa", "naml", "nrms", "dkn", "tanr", "miner"), False)
READS_IN_ORDER |= dict.fromkeys(
    ("lstur_ini", "lstur_con", "cennewsrec", "mins", "caum", "fastformer"), True
)
# Late fusion is the same code for all, so it runs over a plain and a personalised news encoder.
CASES = [
    *((name, "early", None) for name in RECIPES),
    ("nrms", "late", None),
    ("npa", "late", None),
]
# A language model in each of its three ways, under news encoders of three kinds.
CASES += [("npa", "early", 0), ("dkn", "late", 1), ("tanr", "late", "all")]
# The head runs in these, which have a candidate-aware and an agnostic user encoder.
WITH_SIGNALS = ("miner", "tanr")
QUICK = [("nrms", "early", None), ("npa", "late", None), ("dkn", "early", None)]
KEY = jax.random.key(0)
loss_and_gradients = jax.jit(jax.value_and_grad(loss, argnums=1))


class Case(Rig):
    """A dozen impressions, among them a short title, an empty one and an empty history."""

    def __init__(self, name, fusion, tuned):
        self.settings = {"model": name, "fusion": fusion}
        if name in WITH_SIGNALS and fusion == "early":
            self.settings |= {"signals": "feedback", "head.width": 6}
        if tuned is not None:
            self.settings["language_model.name"] = tiny_bert()
            self.settings["language_model.tuned_layers"] = tuned
        every_view = {"news.views": VIEWS, "data.article_vectors": tiny_vectors()}
        super().__init__(self.settings | every_view | {"user.dropout": 0.2})
        self.name, self.early = name, fusion == "early"
        log = take(with_four_non_clicks(self.log), range(12))
        fields = {name: ids.copy() for name, ids in log.articles.fields.items()}
        for field in set(ALONG_TITLE) & set(fields):
            for length, row in enumerate(log.impressions.candidates[0][:2]):
                fields[field][row, length:] = PADDING
        history = as_lists(log.impressions.history)
        history[1] = []
        history[2][0] = log.impressions.candidates[0][0]
        log = with_columns(log, history=ragged(history))
        self.log = dataclasses.replace(
            log, articles=dataclasses.replace(log.articles, fields=fields)
        )
        self.batches = self.sampler(self.log)
        self.draw = next(self.batches.draws(0, 1))
        self.cached = self.scores(self.log)

    def fast(self, scale=1):
        batch = first(self.batches.stack([self.draw], self.batches.shapes.usual))
        params = jax.tree.map(lambda array: scale * array, self.params)
        return loss_and_gradients(self.on(self.batches), params, batch)

    def scores_for(self, histories):
        """The first impression's scores, for a user with each of these histories."""
        log = with_columns(take(self.log, [0] * len(histories)), history=ragged(histories))
        return np.array(as_lists(self.scores(log, history_edges=())))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(
            (name, fusion, tuned),
            id=f"{name}-{fusion}" if tuned is None else f"{name}-{fusion}-bert-{tuned}",
            marks=[
                pytest.mark.xdist_group(name),
                *([] if (name, fusion, tuned) in QUICK else [pytest.mark.slow]),
            ],
        )
        for name, fusion, tuned in CASES
    ],
)
def case(request):
    yield Case(*request.param)
    jax.clear_caches()


def test_cached_evaluation_and_the_fast_step_equal_the_direct_forward_pass(case):
    def direct(params):
        length = case.grouping.history_length
        scores, auxiliary = plain_scores(
            case.recommender, params, case.log, length, with_losses=True
        )
        return plain_loss(scores, case.log.impressions.labels, "ce", 1) + auxiliary, scores

    (value, scores), gradients = jax.jit(jax.value_and_grad(direct, has_aux=True))(case.params)
    np.testing.assert_allclose(case.cached.values, scores, rtol=1e-4, atol=1e-5)
    fast = case.fast()
    chex.assert_trees_all_close(fast, (value, gradients), rtol=1e-3, atol=1e-5)


def test_the_public_checks_of_padding_isolation_and_empty_inputs_hold(case):
    held = rules(case.model, case.params, case.log, case.grouping)
    assert held == {"padding": True, "isolation": True, "empty inputs": True}


def test_empty_and_short_inputs_are_finite_and_every_parameter_learns(case):
    value, gradients = case.fast()
    chex.assert_tree_all_finite((case.cached.values, value, gradients))

    def lost_in_rounding(gradients):
        sizes = {path: np.abs(array).max() for path, array in jax.tree.leaves_with_path(gradients)}
        return {path for path, size in sizes.items() if size < 1e-6 * max(sizes.values())}

    # With small weights self-attention gives every click the same vector, and the attention after
    # it has nothing to choose. A parameter that really cancels does so at any scale.
    assert not lost_in_rounding(gradients) & lost_in_rounding(case.fast(scale=2)[1])


def test_a_larger_shape_leaves_dropout_as_it_was(case):
    forward = jax.jit(loss)

    def with_dropout(shape, key=KEY):
        batch = first(case.batches.stack([case.draw], shape))
        return float(forward(case.on(case.batches), case.params, batch, key))

    tight = shape_of(case.draw.batch).clip(min=1)
    assert with_dropout(tight + 3) == pytest.approx(with_dropout(tight), rel=1e-6)
    assert with_dropout(tight) != with_dropout(tight, jax.random.key(1))


def test_click_order_matters_as_in_the_paper_and_only_late_fusion_is_a_mean(case):
    clicks = max(as_lists(case.log.impressions.history), key=len)
    whole, backwards, *alone = case.scores_for(
        [clicks, clicks[::-1], *([click] for click in clicks)]
    )
    is_a_mean = np.allclose(whole, np.mean(alone, axis=0), rtol=1e-5, atol=1e-6)
    reads_in_order = not np.allclose(whole, backwards, rtol=1e-5, atol=1e-6)
    if case.early:
        assert not is_a_mean
        assert reads_in_order == READS_IN_ORDER.get(case.name, reads_in_order)
    else:
        assert (is_a_mean, reads_in_order) == (True, False)
        assert set(case.params) <= {"embeddings", "news_encoder"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision"), list(zip(RECIPES, itertools.cycle(("bf16", "fp16"))))
)
def test_vmapped_seeds_overfit_a_tiny_log_in_half_precision(name, precision):
    # Dropout and auxiliary losses keep the loss from zero.
    keys = [key for key in default_values({}) if key.startswith(("news.", "user."))]
    off = {key: 0 for key in keys if key.endswith(("dropout", "weight"))}
    rig = Rig({"model": name, "objective": "scl", "precision": precision, **off, **ONE_GROUP})
    log = with_four_non_clicks(rig.log)
    labels = log.impressions.labels
    sampler = rig.sampler(take(log, np.flatnonzero(labels.count(labels.values) == 1)[:8]))
    states = init_all(
        rig.model, [Replica(seed, 0.02, 1.0, rig.replica.objective) for seed in (0, 1)]
    )
    model, batches, losses = rig.on(sampler), next(sampler.epoch([0, 1], 1)), []
    # Both seeds must get there, and stay there.
    while len(losses) < 2000 and not (len(losses) >= 20 and np.max(losses[-20:]) < 0.1):
        states, latest = step_all(model, states, batches)
        losses.append(np.asarray(latest))
    assert np.max(losses[-20:]) < 0.1
    chex.assert_tree_all_finite(states.params)
