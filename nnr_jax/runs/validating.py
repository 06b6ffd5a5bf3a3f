"""How a run measures its weights on the validation data."""

import pandas as pd

from nnr_jax.errors import InputError
from nnr_jax.models.build import Params
from nnr_jax.objectives import LOSS
from nnr_jax.runs.setup import Setup
from nnr_jax.training import hosts
from nnr_jax.training.loop import Validate
from nnr_jax.training.step import Replica, needs_vectors
from nnr_jax.training.validation_loss import ValidationLoss


def validator(setup: Setup) -> Validate:
    """The function that gives a seed's validation metrics. A refit has none."""
    if not (evaluator := setup.evaluators.get("valid")):
        return lambda params, replica: {}
    train, loss = setup.experiment.settings.section("train"), None
    if train["select_by"] == LOSS:
        objectives = setup.stepper.model.objectives
        loss = ValidationLoss(evaluator.log.impressions, objectives, train["negatives"])

    def measure(params: Params, replica: Replica) -> dict[str, float]:
        scores = evaluator.scores(params)
        metrics, _ = evaluator.measure_scores(scores)
        return metrics | ({LOSS: loss.measure(scores, replica)} if loss else {})

    return lambda params, replica: hosts.on_main_process(lambda: measure(params, replica))


def require_defined_metric(setup: Setup) -> None:
    """Refuses, before any training, a `select_by` that the validation data leaves undefined."""
    name = setup.experiment.settings["train.select_by"]
    if name == LOSS and needs_vectors(setup.stepper.model.objectives):
        raise InputError("train.select_by=loss needs an objective that reads the scores alone")
    if name in ("auc", LOSS, *setup.experiment.metrics):
        return
    evaluator = setup.evaluators["valid"]
    shown = evaluator.log.impressions.candidates
    if pd.isna(evaluator.measure_scores(shown.with_values(shown.values.astype("f")))[0][name]):
        raise undefined_metric(name)


def undefined_metric(name: str) -> InputError:
    return InputError(f"{name} is NaN on the validation data, so it cannot be train.select_by")
