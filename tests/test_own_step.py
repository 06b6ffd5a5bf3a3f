"""`train.step` and `apply_gradients`."""

import chex
import jax
import jax.numpy as jnp
import optax
import pytest
from helpers import ONE_GROUP, Rig, assert_same_run, fail, on_call, tiny_config

import nnr_jax
from nnr_jax.training import replicas

pytestmark = pytest.mark.xdist_group("runs")
SETTINGS = {"seeds": (0, 1), "train.learning_rate": 0.03, **ONE_GROUP}


def plain(model, state, batch):
    measure = jax.value_and_grad(nnr_jax.loss, argnums=1)
    loss, gradients = measure(model, state.params, batch, state.key)
    return nnr_jax.apply_gradients(model, state, gradients), loss


def by_hand(model, state, batch):
    """Gradient descent without the optimiser, which leaves the step's number alone."""
    loss, gradients = jax.value_and_grad(nnr_jax.loss, argnums=1)(model, state.params, batch)
    return state._replace(params=optax.tree.add_scale(state.params, -0.5, gradients)), loss


@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=pytest.mark.slow)])
def test_the_two_halves_make_the_shipped_step_at_the_replicas_own_settings(precision):
    def stepped(own):
        setup = Rig({"precision": precision, "train.step": own, **ONE_GROUP}).setup
        state = jax.jit(nnr_jax.init)(setup.model, 3, learning_rate=0.5, temperature=0.2)
        return jax.jit(nnr_jax.step)(setup.model, state, next(setup.batches()))

    chex.assert_trees_all_equal(stepped(plain), stepped(None))


@pytest.mark.slow
def test_small_gradients_survive_fp16_in_a_step_that_knows_nothing_of_scaling():
    def faint(scores, mask):
        return -1e-7 * scores[..., 0].mean(where=mask[..., 0])

    def probe(model, state, batch):
        gradients = jax.grad(nnr_jax.loss, argnums=1)(model, state.params, batch)
        return state, optax.tree.norm(gradients)

    def norm(precision):
        setup = Rig({"precision": precision, "objective": faint, "train.step": probe}).setup
        return float(next(setup.steps([0]))[1][0])

    assert norm("fp16") == pytest.approx(norm("fp32"), rel=0.05, abs=0)


def test_it_gives_a_whole_run_that_resumes_exactly_and_opens_without_it(tmp_path, monkeypatch):
    config = tiny_config(SETTINGS | {"train.step": by_hand, "train.checkpoint_minutes": 0})
    run = nnr_jax.train(config, tmp_path / "whole", quiet=True)
    usual = nnr_jax.train(tiny_config(SETTINGS), quiet=True)
    assert run.history["loss"].nunique() == 4
    assert nnr_jax.compare(run, usual).estimate != 0
    on_call(monkeypatch, replicas, "step_all", 7, fail(RuntimeError("crash")))
    with pytest.raises(RuntimeError, match="crash"):
        nnr_jax.train(config, tmp_path / "broken", quiet=True)
    assert_same_run(nnr_jax.train(config, tmp_path / "broken", quiet=True), run)
    tested = nnr_jax.evaluate(tmp_path / "whole", config.data.test, quiet=True)
    assert tested.frame().equals(run.frame())
    with pytest.raises(nnr_jax.InputError, match=r"train\.step is 'by_hand#"):
        nnr_jax.train(tiny_config(SETTINGS), tmp_path / "whole", quiet=True)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("sam", "must be a function"),
        (lambda model, state, batch: state, "the next state and the loss"),
        (lambda model, state, batch: (state, jnp.zeros(2)), "the loss as one number"),
        (lambda model, state, batch: (state._replace(params={}), jnp.zeros(())), "shapes and"),
        (lambda state, batch: None, "the step lambda failed .*TypeError"),
    ],
)
def test_a_wrong_step_is_refused_before_anything_is_written(step, cause, tmp_path):
    with pytest.raises(nnr_jax.InputError, match=cause):
        nnr_jax.train(tiny_config(SETTINGS | {"train.step": step}), tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()
