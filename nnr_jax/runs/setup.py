"""An experiment on its data: all that training needs, for `train` or a loop of one's own."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from nnr_jax import notes
from nnr_jax.batching.batch import shape_of
from nnr_jax.batching.negatives import IMPRESSION
from nnr_jax.batching.training import Sampler, TrainingBatch
from nnr_jax.data.data import Data
from nnr_jax.data.encoded import EncodedLog
from nnr_jax.data.encoding import encode_splits
from nnr_jax.data.overlap import SeenLog
from nnr_jax.data.signals.replay import Replay
from nnr_jax.data.signals.spec import SIGNALS
from nnr_jax.data.split import share_of
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError, require_choice
from nnr_jax.evaluation import submission
from nnr_jax.evaluation.evaluator import Evaluator
from nnr_jax.models.build import Params, check_shapes, count_parameters
from nnr_jax.models.hashing import is_custom
from nnr_jax.runs.config.loading import PARTS, ConfigLike
from nnr_jax.runs.experiment import Experiment
from nnr_jax.runs.inputs import input_files, require_word_vectors, resolve_with_data
from nnr_jax.runs.outputs import checked_output
from nnr_jax.runs.starting import SourceRun
from nnr_jax.runs.workdir import PathLike
from nnr_jax.training.memory import replicas_at_once
from nnr_jax.training.replicas import Stepper, abstract_states, init_all, step_all
from nnr_jax.training.step import Model, State


class Setup:
    """An experiment's model and its encoded data. `prepare` makes one.

    Attributes:
        logs: Each split as tables of ids.
        vocabularies: The tokens that those ids stand for.
    """

    def __init__(
        self,
        experiment: Experiment,
        data: Data,
        logs: Mapping[str, EncodedLog],
        vocabularies: Mapping[str, Vocabulary],
    ) -> None:
        self.experiment, self.data = experiment, data
        self.logs, self.vocabularies = dict(logs), vocabularies
        self.recommender = experiment.recommender(vocabularies)
        self.evaluators = {
            name: experiment.evaluator(self.recommender, log) for name, log in logs.items()
        }

    @classmethod
    def of(cls, experiment: Experiment, data: Data) -> "Setup":
        """Encodes the data, unless it has been for the same fields, and tries out custom parts."""
        fraction = experiment.settings["data.fraction"]
        vectors = experiment.settings["data.article_vectors_fingerprint"]
        if (key := (experiment.parsing, experiment.fields, fraction, vectors)) not in data.memo:
            data.require_unchanged()
            logs = dict(data.logs(experiment.parsing))
            logs["train"] = share_of(logs["train"], fraction)
            data.memo[key] = (logs, *encode_splits(logs, experiment.fields, data.word_vectors))
        logs, encoded, vocabularies = data.memo[key]
        if spec := experiment.parts.signals:
            # Models that read other fields share their signals.
            shared = (experiment.parsing, fraction, spec, experiment.parts.click_signals)
            if shared not in data.memo:
                replay = Replay(data.logs(experiment.parsing), spec)
                data.memo[shared] = {
                    name: experiment.signals(log, replay.counted_for(name))
                    for name, log in logs.items()
                }
            encoded = {
                name: log.with_signals(data.memo[shared][name]) for name, log in encoded.items()
            }
        setup = cls(experiment, data, encoded, vocabularies)
        if setup._source or any(is_custom(experiment.settings[name]) for name in PARTS):
            setup._trace_step()
        return setup

    @functools.cached_property
    def sampler(self) -> Sampler:
        """What draws the training batches."""
        experiment, size = self.experiment, self.experiment.settings["train.batch_size"]
        sampling, shown = experiment.sampling, self.logs["train"].impressions
        is_cut = (shown.full_history_lengths > shown.history.lengths).any()
        if sampling.source != IMPRESSION and is_cut:
            older = self.data.whole_histories(experiment.parsing, until=shown.times.max())
            sampling = dataclasses.replace(sampling, older_clicks=older)
        return Sampler(self.logs["train"], experiment.grouping, size, sampling)

    @functools.cached_property
    def stepper(self) -> Stepper:
        """What takes `train`'s compiled steps."""
        start = self._source.start(self.recommender, self.vocabularies) if self._source else None
        model = self.experiment.model(self.recommender, self.vocabularies, self.sampler, start)
        return Stepper(model, self.sampler)

    @functools.cached_property
    def seen_before(self) -> dict[str, SeenLog]:
        """The logs of these users that the run of `train.init_from` learned from or chose by."""
        if not self._source:
            return {}
        users = (log.impressions.users.unique().to_pylist() for log in self.logs.values())
        return self._source.seen_of(set(itertools.chain.from_iterable(users)))

    @functools.cached_property
    def model(self) -> Model:
        """The pytree that the pure functions take."""
        return jax.device_put(self.stepper.model)

    @functools.cached_property
    def config(self) -> ConfigDict:
        """The config, with all that it left open filled in."""
        return self.experiment.settings.to_config()

    @property
    def articles(self) -> pd.Index:
        """The ids of the training articles, at the positions that `encode_news` takes."""
        return pd.Index(self.logs["train"].articles.ids[np.argsort(self.sampler.articles.place)])

    @property
    def parameters(self) -> dict[str, int]:
        """How many there are in the embeddings, the news encoder and the user encoder."""
        return count_parameters(self.recommender)

    @property
    def compile_seconds(self) -> float:
        """The time that `steps` has spent compiling."""
        return self.stepper.compile_seconds

    def batches(self, seed: int = 0, epoch: int = 1) -> Iterator[TrainingBatch]:
        """The batches that `train` gives a seed in an epoch, one by one."""
        return self.sampler.batches(seed, epoch)

    def epoch(self, seed: int = 0, epoch: int = 1) -> TrainingBatch:
        """The same batches in one shape, stacked along a first axis for `jax.lax.scan`."""
        draws = list(self.sampler.draws(seed, epoch))
        need = np.max([shape_of(draw.batch) for draw in draws], axis=0)
        return self.sampler.stack(draws, self.sampler.shapes.shape_for(need))

    def seeds_at_once(self, seeds: Sequence[int]) -> int:
        """How many of these seeds `train` would put side by side."""
        replicas = list(map(self.experiment.replica, seeds))
        return self.experiment.settings["train.seeds_at_once"] or replicas_at_once(
            self.stepper, replicas
        )

    def steps(self, seeds: Sequence[int]) -> Iterator[tuple[State, jax.Array]]:
        """The states and losses of `train`'s own steps, endlessly. Each uses up the last state."""
        first = init_all(self.stepper.model, list(map(self.experiment.replica, seeds)))
        return self._steps_from(jax.block_until_ready(first), seeds)

    def evaluate(self, params: Params, split: str = "valid", first: int | None = None) -> pd.Series:
        """The metrics of a split, or of its `first` impressions."""
        return pd.Series(self._evaluator(split, first).measure(params)[0], name=split)

    def signals(self, split: str = "valid") -> pd.DataFrame:
        """A row for each candidate of a split: its signals and context, as the model reads them."""
        require_choice("the split", split, self.logs)
        log = self.logs[split]
        if not log.signals:
            raise InputError("this config has no signals; set signals=exposure or feedback")
        impressions, shown = log.impressions, log.impressions.candidates
        features = log.signals.of_pairs(rows := shown.owners(), shown.values)
        about = {
            "impression": impressions.ids.take(rows).to_pandas(),
            "user": impressions.users.take(rows).to_pandas(),
            "time": impressions.times[rows],
            "article": log.articles.ids[shown.values],
            "clicked": impressions.labels.values,
        }
        names = self.experiment.parts.signals.columns
        signals = dict(zip(names, features.pop(SIGNALS).astype(np.float32).T, strict=True))
        return pd.DataFrame(about | signals | features)

    def predict(
        self, params: Params, out: PathLike, split: str = "test", first: int | None = None
    ) -> None:
        """Writes a split's ranks or scores, as `nnr_jax.predict` would."""
        path = checked_output(out, input_files(self.experiment, self.data))
        require_choice("the suffix of out", path.suffix.lower(), submission.SUFFIXES)
        evaluator = self._evaluator(split, first)
        submission.write(path, evaluator.log, evaluator.scores(params))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(log.impressions):,}" for name, log in self.logs.items())
        return f"Setup({self.stepper.model!r}; impressions: {sizes})"

    @functools.cached_property
    def _source(self) -> SourceRun | None:
        path = self.experiment.settings["train.init_from"]
        return SourceRun(path) if path else None

    def _steps_from(self, states: State, seeds: Sequence[int]) -> Iterator[tuple[State, jax.Array]]:
        for epoch in itertools.count(1):
            steps = self.stepper.epoch(states, seeds, epoch)
            for states, losses in steps:
                yield states, losses

    def _evaluator(self, split: str, first: int | None) -> Evaluator:
        require_choice("the split", split, self.logs)
        whole = self.evaluators[split]
        if first is None or first >= len(whole.log.impressions):
            return whole
        return dataclasses.replace(whole, log=whole.log.only(np.arange(first)))

    def _trace_step(self) -> None:
        """Shows a mistake in a custom part or in `init_from` before anything is written."""
        check_shapes(self.recommender)
        states = abstract_states(self.stepper.model, [self.experiment.replica(0)])
        step_all.eval_shape(self.stepper.model, states, next(self.sampler.epoch([0], 1)))


def prepare(config: ConfigLike, data: Data | None = None, *, quiet: bool = True) -> Setup:
    """A config's model and data, for the pure functions and a training loop of your own.

    Args:
        config: A config, a shipped config's name, or a config file.
        data: What `load_data` or `from_frames` gave, in place of the config's paths.
        quiet: Whether to hide the notes about the data.
    """
    with notes.showing(not quiet):
        settings, data = resolve_with_data(config, data)
        require_word_vectors(settings, data)
        return Setup.of(Experiment.of(settings), data)
