"""Each model finds a signal that is planted in one place only."""

import dataclasses

import jax
import pytest
from helpers import ONE_GROUP, Rig, first

from nnr_jax.data.synthetic import Spec
from nnr_jax.evaluation import measure_impressions
from nnr_jax.models.recipes import RECIPES
from nnr_jax.training.replicas import init_all, stack, step_all
from nnr_jax.training.step import Replica

SIZE = {"users": 3000, "articles": 4000, "words": 200, "entities": 60, "topics": 6, "word_width": 8}
SIGNALS = {
    "titles": Spec(3000, 600, **SIZE, popularity=False, signal=("text",)),
    # Two titles in five have no entity, so this signal takes more impressions.
    "entities": Spec(10_000, 600, **SIZE, popularity=False, signal=("entities",)),
    "order": Spec(3000, 600, **SIZE, popularity=False, signal=("text",), order=True),
}
CASES = [
    *(("titles", name, fusion) for name in RECIPES for fusion in ("early", "late")),
    *(("entities", name, fusion) for name in ("dkn", "caum") for fusion in ("early", "late")),
    *(
        ("order", name, "early")
        for name in ("lstur_ini", "lstur_con", "cennewsrec", "mins", "caum", "fastformer")
    ),
]


def gain_from_training(signal, name, fusion):
    sizes = {"news.width": 16, "data.history_length": 20 if signal == "order" else 12}
    spec = SIGNALS[signal]
    if name == "dkn":
        # It has no dropout, and learns a smaller log's articles by heart.
        spec = dataclasses.replace(spec, train_impressions=12_000, users=12_000, articles=12_000)
    rig = Rig({"model": name, "fusion": fusion, **sizes, **ONE_GROUP}, spec)
    sampler, test = rig.sampler(), rig.dataset.logs["test"]

    def auc(states):
        return measure_impressions(rig.scores(test, first(states.params)), test.impressions)[
            "auc"
        ].mean()

    states = init_all(rig.learner, rig.pretrained, stack([Replica(0, 5e-3, 1.0)]))
    untrained = auc(states)
    for batches in (batches for epoch in range(4) for batches in sampler.epoch([0], epoch)):
        states, _ = step_all(rig.learner, sampler.articles.catalogue, states, batches)
    trained = auc(states)
    jax.clear_caches()
    print(f"{signal} {name} {fusion}: {untrained:.3f} to {trained:.3f}")
    return trained - untrained


@pytest.mark.slow
@pytest.mark.parametrize(("signal", "name", "fusion"), CASES)
def test_a_model_learns_the_signal_that_it_can_read(signal, name, fusion):
    assert gain_from_training(signal, name, fusion) >= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["entities", "order"])
def test_a_signal_does_not_leak_to_a_model_that_cannot_read_it(signal):
    assert gain_from_training(signal, "naml", "late") < 0.05
