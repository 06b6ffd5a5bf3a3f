"""What a report needs to know about a run, beside its results."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

from nnr_jax.evaluation.baselines import baseline_scores
from nnr_jax.evaluation.results import by_metric
from nnr_jax.models.hashing import CustomPart
from nnr_jax.runs.config.config import shown
from nnr_jax.runs.setup import Setup


def report_context(setup: Setup, *, with_baselines: bool) -> dict[str, Any]:
    """The content of `context.json`."""
    context = {
        "parameters": setup.parameters,
        "candidate_aware": setup.experiment.parts.candidate_aware,
        "fields": {
            str(value): _fields(value.part)
            for value in setup.experiment.settings.values.values()
            if isinstance(value, CustomPart)
        },
        "mind_split": setup.data.mind_release(setup.experiment.parsing),
    }
    return context | {"references": _baseline_metrics(setup)} if with_baselines else context


def _fields(part: Any) -> dict[str, str]:
    """What a user's module or function was given, by which a report labels it."""
    given: Mapping[str, Any]
    if isinstance(part, functools.partial):
        given = part.keywords
    elif dataclasses.is_dataclass(part):
        given = {field.name: getattr(part, field.name, None) for field in dataclasses.fields(part)}
    else:
        given = inspect.getclosurevars(part).nonlocals if inspect.isfunction(part) else {}
    return {name: shown(value) for name, value in given.items() if name not in ("parent", "name")}


def _baseline_metrics(setup: Setup) -> dict[str, dict[str, float | None]]:
    """The test metrics of the rankings that need no training. Runs on the same data share them."""
    experiment, data = setup.experiment, setup.data
    delay = experiment.parts.signals.delay
    key = (experiment.parsing, experiment.settings["metrics"], experiment.settings["top_k"], delay)
    if key not in data.memo:
        logs, measured = data.logs(experiment.parsing), {}
        for name, scores in baseline_scores(logs, delay).items():
            metrics, _ = setup.evaluators["test"].measure_scores(
                logs["test"].impressions.candidates.with_values(scores)
            )
            measured[name] = {metric: value for metric, (value,) in by_metric([metrics]).items()}
        data.memo[key] = measured
    return data.memo[key]
