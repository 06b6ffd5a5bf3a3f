"""What every model must satisfy, under both fusions, on data with every view."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    ONE_GROUP,
    Rig,
    as_lists,
    first,
    ragged,
    take,
    with_columns,
    with_four_non_clicks,
)
from plain import plain_loss, plain_scores
from tiny_bert import tiny_bert

from nnr_jax.api.contract import rules
from nnr_jax.batching.batch import shape_of
from nnr_jax.data.fields import ALONG_TITLE
from nnr_jax.data.tables import PADDING
from nnr_jax.models.build import FUSIONS
from nnr_jax.models.recipes import RECIPES
from nnr_jax.models.views import VIEWS
from nnr_jax.training.replicas import init_all, stack, step_all
from nnr_jax.training.step import Replica, loss

CANDIDATE_AWARE = ("dkn", "caum", "miner")
READ_IN_ORDER = ("lstur_ini", "lstur_con", "cennewsrec", "mins", "caum", "fastformer")
LATER = ("tanr", "miner", "fastformer")
# A language model in each of its three ways, under news encoders of three kinds.
TUNED_LAYERS = {"npa": 0, "dkn": 1, "tanr": "all"}
CASES = [(name, fusion, None) for name in RECIPES for fusion in FUSIONS]
CASES += [(name, fusion, tuned) for name, tuned in TUNED_LAYERS.items() for fusion in FUSIONS]
KEY = jax.random.key(0)
loss_and_gradients = jax.jit(jax.value_and_grad(loss, argnums=1), static_argnums=0)


class Case(Rig):
    """A dozen impressions, among them a short title, an empty one and an empty history."""

    def __init__(self, name, fusion, tuned):
        self.settings = {"model": name, "fusion": fusion}
        if tuned is not None:
            self.settings["language_model.name"] = tiny_bert()
            self.settings["language_model.tuned_layers"] = tuned
        super().__init__(self.settings | {"news.views": VIEWS})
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
        batch = first(self.batches.stack([self.draw], self.batches.ladder.usual))
        params = jax.tree.map(lambda array: scale * array, self.params)
        catalogue = self.batches.articles.catalogue
        return loss_and_gradients(self.learner, params, catalogue, batch, self.replica)

    def user_vectors(self, clicks, candidates):
        """Of one user with these click vectors, for each candidate vector."""

        def encode(model):
            encoder, count = model.user_encoder, len(candidates)
            repeated = encoder.per_click(clicks)
            repeated = jax.tree.map(lambda array: jnp.stack([array] * count), repeated)
            user = encoder.needs.user and jnp.ones((count, encoder.needs.user.width))
            widths = [it for it in model.column_widths if it[0] in encoder.needs.columns]
            columns = {name: jnp.zeros((count, len(clicks), width)) for name, width in widths}
            state = encoder(repeated, jnp.ones((count, len(clicks)), bool), user, **columns)
            if encoder.needs.candidate:
                columns = {name: values[:, 0] for name, values in columns.items()}
                return encoder.attend(state, encoder.per_candidate(candidates), **columns)
            return state

        return jax.jit(lambda params: self.model.apply({"params": params}, method=encode))(
            self.params
        )

    def news_vectors(self, count):
        width = self.model.news_encoder.output_width
        return jnp.asarray(np.random.default_rng(count).normal(size=(count, width)), jnp.float32)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(
            (name, fusion, tuned),
            id=f"{name}-{fusion}" + f"-bert-{tuned}" * (tuned is not None),
            marks=[
                pytest.mark.xdist_group(name),
                *[pytest.mark.slow] * (tuned is not None or name in LATER),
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
        scores, auxiliary = plain_scores(case.model, params, case.log, length, with_losses=True)
        return plain_loss(scores, case.log.impressions.labels, "ce", 1) + auxiliary, scores

    (value, scores), gradients = jax.jit(jax.value_and_grad(direct, has_aux=True))(case.params)
    np.testing.assert_allclose(case.cached.values, scores, rtol=1e-4, atol=1e-5)
    fast = case.fast()
    chex.assert_trees_all_close(fast, (value, gradients), rtol=1e-3, atol=1e-5)


def test_the_public_checks_of_padding_isolation_and_empty_inputs_hold(case):
    held = rules(case.learner, case.params, case.log, case.grouping)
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


@pytest.mark.slow
def test_a_larger_shape_leaves_dropout_as_it_was(case):
    forward = jax.jit(loss, static_argnums=0)

    def with_dropout(shape):
        batch = first(case.batches.stack([case.draw], shape))
        catalogue = case.batches.articles.catalogue
        return forward(case.learner, case.params, catalogue, batch, case.replica, KEY)

    tight = shape_of(case.draw.batch).clip(min=1)
    assert with_dropout(tight + 3) == pytest.approx(float(with_dropout(tight)), rel=1e-5)


def test_only_candidate_aware_user_vectors_change_with_the_candidate(case):
    one, other = case.user_vectors(case.news_vectors(3), case.news_vectors(2))
    assert (np.abs(one - other).max() > 1e-3) == (case.early and case.name in CANDIDATE_AWARE)


def test_only_sequential_encoders_react_to_click_order(case):
    clicks, candidate = case.news_vectors(3), case.news_vectors(1)
    change = case.user_vectors(clicks, candidate) - case.user_vectors(clicks[::-1], candidate)
    assert (np.abs(change).max() > 1e-3) == (case.early and case.name in READ_IN_ORDER)


def test_only_late_fusion_is_the_mean_of_dot_products_without_parameters(case):
    # One impression with a whole history, then the same with each click alone.
    clicks = max(as_lists(case.log.impressions.history), key=len)
    log = take(case.log, [0] * (1 + len(clicks)))
    log = with_columns(log, history=ragged([clicks, *([click] for click in clicks)]))
    whole, *alone = as_lists(case.scores(log, history_edges=()))
    assert np.allclose(whole, np.mean(alone, axis=0), rtol=1e-5, atol=1e-6) != case.early
    assert (set(case.params) == {"embeddings", "news_encoder"}) != case.early
    if not case.early:
        user, candidate = case.news_vectors(2)[:, None]
        score = case.model.scorer.apply({}, user, candidate)
        assert score[0] == pytest.approx(np.dot(user[0], candidate[0]), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_vmapped_seeds_overfit_a_tiny_log(case, precision):
    objective = {"objective": "ce" if precision == "fp32" else "scl", "precision": precision}
    no_dropout = {"news.dropout": 0, "user.dropout": 0}
    # These losses do not reach zero.
    no_auxiliary = {"news.topic_weight": 0, "user.disagreement_weight": 0}
    rig = Rig({**case.settings, **objective, **no_dropout, **no_auxiliary, **ONE_GROUP})
    log = with_four_non_clicks(rig.log)
    labels = log.impressions.labels
    sampler = rig.sampler(take(log, np.flatnonzero(labels.count(labels.values) == 1)[:8]))
    states = init_all(
        rig.learner,
        rig.pretrained,
        stack([Replica(seed, 0.02, 1.0, rig.replica.objective) for seed in (0, 1)]),
    )
    batches = next(sampler.epoch([0, 1], 1))
    lowest = np.inf
    for _ in range(2000):
        states, losses = step_all(rig.learner, sampler.articles.catalogue, states, batches)
        lowest = np.fmin(lowest, losses)
        if lowest.max() < 0.1:
            break
    assert lowest.max() < 0.1
