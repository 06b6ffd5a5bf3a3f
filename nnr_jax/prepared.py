"""Everything that a config makes of some data, short of training."""

import functools
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.batching.sampler import Sampler
from nnr_jax.config import resolving
from nnr_jax.config.loading import PARTS
from nnr_jax.config.parts import MODULES
from nnr_jax.custom.identity import is_label
from nnr_jax.data.dataset import Dataset
from nnr_jax.data.download import mind_split
from nnr_jax.data.loaded import Data
from nnr_jax.data.split import Note
from nnr_jax.evaluation import Evaluator
from nnr_jax.models.build import (
    NOTHING_PRETRAINED,
    Pretrained,
    check_shapes,
    count_parameters,
)
from nnr_jax.references import reference_scores
from nnr_jax.results import by_metric
from nnr_jax.training.loop import Stepper
from nnr_jax.training.replicas import init_all, stack, step_all
from nnr_jax.training.step import Learner, Replica, State


class Prepared:
    """Runs that differ only in what a replica holds share one of these."""

    def __init__(self, config: ConfigDict, dataset: Dataset) -> None:
        self.config, self.dataset = config, dataset
        self.model = resolving.model_of(config, dataset.vocabularies)
        self.grouping = resolving.grouping_of(config, self.model)
        own = resolving.metrics_of(config)
        self.evaluators = {
            name: Evaluator(self.model, log, self.grouping, own, config.top_k)
            for name, log in dataset.logs.items()
        }

    @classmethod
    def of(cls, config: ConfigDict, data: Data, note: Note) -> "Prepared":
        reading, fields = resolving.reading_of(config), resolving.fields_of(config)
        return cls(config, data.dataset(reading, fields, note))

    @functools.cached_property
    def sampler(self) -> Sampler:
        train = self.config.train
        return Sampler(self.dataset.logs["train"], self.grouping, train.batch_size, train.negatives)

    @functools.cached_property
    def learner(self) -> Learner:
        return resolving.learner_of(self.config, self.model, self.sampler.steps_per_epoch)

    @functools.cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.learner, self.sampler)

    @functools.cached_property
    def pretrained(self) -> Pretrained:
        return resolving.pretrained_of(self.config, self.model, self.dataset.vocabularies)

    def check_custom_parts(self) -> None:
        """Traces them, so that a mistake shows before anything is compiled or written."""
        if any(is_label(self.config[key]) for key in MODULES):
            check_shapes(self.model)
        if any(is_label(self.config[key]) for key in PARTS):
            states = init_all.eval_shape(
                self.learner, NOTHING_PRETRAINED, stack([resolving.replica_of(self.config, 0)])
            )
            batches = next(self.sampler.epoch([0], 1))
            step_all.eval_shape(self.learner, self.sampler.articles.catalogue, states, batches)

    def init(self, replicas: Sequence[Replica]) -> State:
        return init_all(self.learner, self.pretrained, stack(replicas))

    def context(self, data: Data, note: Note) -> dict[str, Any]:
        """What a report needs to know beside the results."""
        splits = data.splits(resolving.reading_of(self.config), note)
        is_real = not any(log.synthetic for log in splits.logs.values())
        return {
            "parameters": count_parameters(self.model),
            "candidate_aware": self.model.candidate_aware,
            "mind_split": mind_split(splits.with_history) if is_real else None,
        }

    def references(self, data: Data, note: Note) -> dict[str, dict[str, float | None]]:
        """The test metrics of the rankings that need no training."""
        reading, known = resolving.reading_of(self.config), data.references
        if (key := (reading, self.config.metrics, self.config.top_k)) not in known:
            logs, evaluator = data.splits(reading, note).logs, self.evaluators["test"]
            shown, known[key] = logs["test"].impressions, {}
            for name, scores in reference_scores(logs["train"], logs["test"]).items():
                found = by_metric(
                    [evaluator.measure_scores(shown.candidates.with_values(scores))[0]]
                )
                known[key][name] = {metric: value for metric, (value,) in found.items()}
        return known[key]
