"""A config and its data, ready for a training loop of the user's own."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from nnr_jax import submission
from nnr_jax.api.loading import ConfigLike, resolve_with
from nnr_jax.api.pure import Model
from nnr_jax.batching.batch import shape_of
from nnr_jax.batching.sampler import TrainingBatch
from nnr_jax.config.resolving import replica_of
from nnr_jax.data.loaded import Data
from nnr_jax.data.tables import Log
from nnr_jax.display import Display
from nnr_jax.errors import require_choice
from nnr_jax.evaluation import Evaluator
from nnr_jax.models.build import Params, count_parameters
from nnr_jax.prepared import Prepared
from nnr_jax.training.replicas import replicas_at_once
from nnr_jax.training.step import State
from nnr_jax.work import useful_flops


class Setup:
    """`model` is what the pure functions take. `logs` holds each split as tables of ids."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self.config = prepared, prepared.config
        self.logs: dict[str, Log] = prepared.dataset.logs

    @functools.cached_property
    def model(self) -> Model:
        it = self._prepared
        pretrained, defaults = jax.device_put((it.pretrained, replica_of(self.config, 0)))
        return Model(it.learner, it.sampler.articles.catalogue, pretrained, defaults)

    @property
    def articles(self) -> pd.Index:
        """The ids of the training articles, at the positions that `encode_news` takes."""
        order = np.argsort(self._prepared.sampler.articles.place)
        return pd.Index(self.logs["train"].articles.ids[order])

    @property
    def parameters(self) -> dict[str, int]:
        """How many there are in the embeddings, the news encoder and the user encoder."""
        return count_parameters(self._prepared.model)

    def batches(self, seed: int = 0, epoch: int = 1) -> Iterator[TrainingBatch]:
        """Those that `train` gives this seed, one by one."""
        for batch in self._prepared.sampler.epoch([seed], epoch):
            yield jax.tree.map(lambda array: array[0], batch)

    def epoch(self, seed: int = 0, epoch: int = 1) -> TrainingBatch:
        """The same batches in one shape, stacked along a first axis for `jax.lax.scan`."""
        sampler = self._prepared.sampler
        draws = list(sampler.draws(seed, epoch))
        need = np.max([shape_of(draw.batch) for draw in draws], axis=0)
        return sampler.stack(draws, sampler.ladder.shape_for(need))

    def seeds_at_once(self, seeds: Sequence[int]) -> int:
        """How many of these seeds `train` would put side by side."""
        it, replicas = self._prepared, [replica_of(self.config, seed) for seed in seeds]
        return self.config.train.seeds_at_once or replicas_at_once(it.learner, it.sampler, replicas)

    def steps(self, seeds: Sequence[int]) -> Iterator[tuple[State, jax.Array]]:
        """The states and losses of `train`'s own steps, endlessly. Each uses up the last state."""
        first = self._prepared.init([replica_of(self.config, seed) for seed in seeds])
        return self._steps_from(jax.block_until_ready(first), seeds)

    def _steps_from(self, states: State, seeds: Sequence[int]) -> Iterator[tuple[State, jax.Array]]:
        for epoch in itertools.count(1):
            steps = self._prepared.stepper.epoch(states, seeds, epoch)
            for states, losses in steps:
                yield states, losses

    @property
    def compile_seconds(self) -> float:
        """The time that `steps` has spent compiling."""
        return self._prepared.stepper.compile_seconds

    def useful_flops(self) -> float:
        """The matrix products of a step, with each distinct article encoded once and no padding."""
        return useful_flops(self._prepared.model, self._prepared.sampler)

    def evaluate(self, params: Params, split: str = "valid", first: int | None = None) -> pd.Series:
        """The metrics of a split, or of its `first` impressions."""
        return pd.Series(self._evaluator(split, first).measure(params)[0], name=split)

    def predict(
        self, params: Params, out: str | os.PathLike, split: str = "test", first: int | None = None
    ) -> None:
        """Writes what `nnr_jax.predict` would."""
        require_choice("the suffix of out", Path(out).suffix.lower(), submission.SUFFIXES)
        evaluator = self._evaluator(split, first)
        submission.write(Path(out), evaluator.log, evaluator.scores(params))

    def _evaluator(self, split: str, first: int | None) -> Evaluator:
        require_choice("the split", split, self.logs)
        whole = self._prepared.evaluators[split]
        if first is None or first >= len(whole.log.impressions):
            return whole
        return dataclasses.replace(whole, log=whole.log.only(np.arange(first)))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(log.impressions):,}" for name, log in self.logs.items())
        return f"Setup({self.model!r}; impressions: {sizes})"


def prepare(config: ConfigLike, data: Data | None = None, *, quiet: bool = True) -> Setup:
    prepared = Prepared.of(*resolve_with(config, data), Display(quiet).note)
    prepared.check_custom_parts()
    return Setup(prepared)
