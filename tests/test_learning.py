"""Each model finds a signal that is planted in one place only."""

import dataclasses

import pytest
from helpers import ONE_GROUP, Rig, first

from nnr_jax.data.synthetic import Spec
from nnr_jax.evaluation.evaluator import measure_impressions
from nnr_jax.models import RECIPES
from nnr_jax.training.replicas import init_all, step_all
from nnr_jax.training.step import Replica

SIZE = {"users": 3000, "articles": 4000, "words": 200, "entities": 60, "topics": 6, "word_width": 8}
SIGNALS = {
    "titles": Spec(3000, 600, **SIZE, popularity=False, signal=("text",)),
    # Two titles in five have no entity, so this signal takes more impressions.
    "entities": Spec(10_000, 600, **SIZE, popularity=False, signal=("entities",)),
    "order": Spec(3000, 600, **SIZE, popularity=False, signal=("text",), order=True),
}
# Each model gets the hardest signal that it can read. Order lies in the titles too.
HARDEST = dict.fromkeys(("dkn", "caum"), "entities")
HARDEST |= dict.fromkeys(("lstur_ini", "lstur_con", "cennewsrec", "mins", "fastformer"), "order")
CASES = [(HARDEST.get(name, "titles"), name, "early") for name in RECIPES]
CASES += [("titles", "nrms", "late")]


def auc_by_epoch(spec, name, fusion):
    """Each test impression's AUC with the first weights, and after each of four epochs."""
    sizes = {"news.width": 16, "data.history_length": 20 if spec.order else 12}
    rig = Rig({"model": name, "fusion": fusion, **sizes, **ONE_GROUP}, spec)
    sampler, test = rig.sampler(), rig.logs["test"]

    def auc(states):
        return measure_impressions(rig.scores(test, first(states.params)), test.impressions)["auc"]

    model, states = rig.on(sampler), init_all(rig.model, [Replica(0, 5e-3, 1.0)])
    yield auc(states)
    for epoch in range(4):
        for batches in sampler.epoch([0], epoch):
            states, _ = step_all(model, states, batches)
        yield auc(states)


@pytest.mark.slow
@pytest.mark.parametrize(("signal", "name", "fusion"), CASES)
def test_a_model_learns_the_signal_that_it_can_read(signal, name, fusion):
    spec = SIGNALS[signal]
    if name == "dkn":
        # It has no dropout, and learns a smaller log's articles by heart.
        spec = dataclasses.replace(spec, train_impressions=12_000, users=12_000, articles=12_000)
    epochs = auc_by_epoch(spec, name, fusion)
    untrained = next(epochs).mean()
    assert any(trained.mean() >= untrained + 0.05 for trained in epochs)


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["entities", "order"])
def test_a_signal_does_not_leak_to_a_model_that_cannot_read_it(signal):
    spec = dataclasses.replace(SIGNALS[signal], test_impressions=8000)
    *_, trained = auc_by_epoch(spec, "naml", "late")
    assert abs(trained.mean() - 0.5) < 3 * trained.sem() < 0.013
