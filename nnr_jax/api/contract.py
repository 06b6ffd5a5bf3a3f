"""The checks that every shipped model passes, for models with parts of the user's own."""

import dataclasses

import jax
import numpy as np

from nnr_jax.api.loading import ConfigLike, resolve_with
from nnr_jax.batching.catalogue import Grouping
from nnr_jax.batching.chunks import Chunks
from nnr_jax.batching.sampler import Sampler
from nnr_jax.data.fields import ALONG_TITLE
from nnr_jax.data.loaded import Data
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import PADDING, Log
from nnr_jax.errors import InputError
from nnr_jax.evaluation import score_log
from nnr_jax.models.build import Params, init_params
from nnr_jax.prepared import Prepared
from nnr_jax.training.step import Learner, Replica, loss

IMPRESSIONS, SHORT = 12, 4
BROKEN = {
    "padding": "scores change with the padding; apply `mask` in every sum, mean and softmax",
    "isolation": "scores change with an impression's neighbours or the order of its candidates; "
    "nothing may mix along the first axis",
    "empty inputs": "scores or gradients are not finite when a history or a title is empty",
}
_gradients = jax.jit(jax.grad(loss, argnums=1), static_argnums=0)


def check(config: ConfigLike, data: Data | None = None) -> dict[str, bool]:
    """Raises an `InputError` that explains each broken rule, or else lists the rules that hold."""
    config, data = resolve_with(config, data)
    config.precision = "fp32"
    prepared = Prepared.of(config, data, note=lambda _: None)
    prepared.check_custom_parts()
    params = jax.jit(init_params, static_argnums=0)(
        prepared.model, jax.random.key(0), prepared.pretrained
    )
    # Jittered, so that no bias hides behind its initial zeros.
    random = np.random.default_rng(0)
    params = jax.tree.map(
        lambda it: it + random.normal(0, 0.02, it.shape).astype("f"), jax.device_get(params)
    )
    with jax.default_matmul_precision("highest"):
        held = rules(prepared.learner, params, prepared.dataset.logs["train"], prepared.grouping)
    if broken := [f"{rule}: {BROKEN[rule]}" for rule, holds in held.items() if not holds]:
        raise InputError("the model breaks the contract. " + ". ".join(broken))
    return held


def rules(learner: Learner, params: Params, log: Log, grouping: Grouping) -> dict[str, bool]:
    log = _shortened(log.only(np.arange(len(log.impressions))[:IMPRESSIONS]))
    padded = dataclasses.replace(grouping, title_edges=(), history_edges=())
    tight = dataclasses.replace(grouping, title_edges=(SHORT,), history_edges=(SHORT,))

    def scores(log: Log, grouping: Grouping) -> Ragged:
        return score_log(learner.model, params, Chunks.of(log, grouping))

    def same(one: np.ndarray, other: np.ndarray) -> bool:
        tolerance = 1e-3 * np.nanstd(expected.values) + 1e-6
        return np.allclose(one, other, rtol=1e-4, atol=tolerance, equal_nan=True)

    expected, rows = scores(log, tight), np.arange(len(log.impressions))[::-3]
    few = log.only(rows)
    backwards = few.impressions.candidates
    backwards = backwards.with_values(
        np.concatenate([backwards[n][::-1] for n in range(len(rows))])
    )
    alone = scores(_with(few, candidates=backwards), tight)
    sampler = Sampler(log, tight, IMPRESSIONS, negatives=2)
    batch = jax.tree.map(lambda array: array[0], next(sampler.epoch([0], 1)))
    gradients = _gradients(learner, params, sampler.articles.catalogue, batch, Replica(0, 0, 1.0))
    return {
        "padding": same(scores(log, padded).values, expected.values),
        "isolation": all(same(alone[n][::-1], expected[row]) for n, row in enumerate(rows)),
        "empty inputs": all(
            np.isfinite(it).all() for it in jax.tree.leaves((expected.values, gradients))
        ),
    }


def _shortened(log: Log) -> Log:
    """With titles and histories of every length from none to SHORT."""
    for name in set(ALONG_TITLE) & set(log.articles.fields):
        ids = log.articles.fields[name]
        ids[np.arange(ids.shape[1]) >= np.arange(len(ids))[:, None] % (SHORT + 1)] = PADDING
    history = log.impressions.history
    return _with(log, history=history.where(history.positions() < history.owners() % (SHORT + 1)))


def _with(log: Log, **columns: Ragged) -> Log:
    return dataclasses.replace(log, impressions=dataclasses.replace(log.impressions, **columns))  # type: ignore[arg-type]
