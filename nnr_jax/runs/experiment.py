"""The frozen objects that a config describes. Code below this point never sees a config."""

import dataclasses
from collections.abc import Mapping

from nnr_jax.batching.catalogue import Grouping
from nnr_jax.batching.negatives import Sampling
from nnr_jax.batching.training import Sampler
from nnr_jax.data.article_vectors import ARTICLE_VECTORS
from nnr_jax.data.encoded import EncodedLog
from nnr_jax.data.fields import PIECES, Fields
from nnr_jax.data.log import Log
from nnr_jax.data.readers import ParseOptions
from nnr_jax.data.signals.events import Events
from nnr_jax.data.signals.lookup import LogSignals
from nnr_jax.data.signals.replay import dated_like
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.evaluation.evaluator import Evaluator
from nnr_jax.evaluation.metrics import Metric
from nnr_jax.models.build import Pretrained, build_recommender, pretrained_rows
from nnr_jax.models.hashing import is_custom, name_of
from nnr_jax.models.language.titles import Titles
from nnr_jax.models.multi_view import BERT
from nnr_jax.models.parts import Parts
from nnr_jax.models.recommender import Recommender
from nnr_jax.objectives import OBJECTIVES, Mix, Objective
from nnr_jax.runs.config.functions import CustomMetric, CustomNegatives, CustomObjective, CustomStep
from nnr_jax.runs.config.language import title_reader
from nnr_jax.runs.config.parts import build_parts
from nnr_jax.runs.config.settings import Settings
from nnr_jax.training.optimizer import Optimizer
from nnr_jax.training.precision import DTYPES
from nnr_jax.training.progress import StoppingRule
from nnr_jax.training.step import Model, Replica, Start


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What to train, apart from the data.

    Attributes:
        settings: The resolved config.
        parts: The news encoder, the user encoder and the scorer.
        fields: What those read of the articles.
        titles: The language model that reads the titles, if there is one.
        grouping: How batches are laid out.
        metrics: The user's own metrics, by name.
    """

    settings: Settings
    parts: Parts
    fields: Fields
    titles: Titles | None
    grouping: Grouping
    metrics: Mapping[str, Metric]

    @classmethod
    def of(cls, settings: Settings) -> "Experiment":
        titles, data = title_reader(settings.values), settings.section("data")
        parts = build_parts(settings.values, titles.bert if titles else None)
        fields = Fields(
            names=tuple(
                name for name in parts.news.fields if name not in (PIECES, ARTICLE_VECTORS)
            ),
            reads_vectors=ARTICLE_VECTORS in parts.news.fields,
            columns=parts.columns,
            pair_features=parts.pair_features,
            title_reader=titles,
            **{
                field.name: data[field.name]
                for field in dataclasses.fields(Fields)
                if field.name in data
            },
        )
        grouping = Grouping(
            title_edges=settings["batching.title_groups"],
            history_edges=settings["batching.history_groups"],
            history_length=data["history_length"],
            personalised=parts.personalised,
            candidate_aware=parts.candidate_aware,
            timed=parts.timed,
        )
        metrics = {name_of(metric): CustomMetric(metric) for metric in settings["metrics"]}
        return cls(settings, parts, fields, titles, grouping, metrics)

    @property
    def parsing(self) -> ParseOptions:
        return parse_options(self.settings)

    @property
    def stopping_rule(self) -> StoppingRule:
        train = self.settings.section("train")
        return StoppingRule(
            epochs=train["epochs"],
            select_by=train["select_by"],
            patience=train["patience"],
            first_epoch=0 if train["validate_untrained"] else 1,
            validate_every=train["validate_every"],
        )

    @property
    def sampling(self) -> Sampling:
        train = self.settings.section("train")
        source = train["negatives_from"]
        source = CustomNegatives(source) if is_custom(source) else source
        return Sampling(train["negatives"], source, train["recent_impressions"])

    def replica(self, seed: int) -> Replica:
        """A seed with this experiment's learning rate, temperature and objective."""
        settings, chosen = self.settings, self.settings["objective"]
        objective = 0 if is_custom(chosen) else list(OBJECTIVES).index(chosen)
        return Replica(seed, settings["train.learning_rate"], settings["temperature"], objective)

    def signals(self, log: Log, counted: Events) -> LogSignals:
        """A log's signals, counted from these events."""
        parts = self.parts
        return LogSignals.of(dated_like(log, counted), counted, parts.signals, parts.click_signals)

    def recommender(self, vocabularies: Mapping[str, Vocabulary]) -> Recommender:
        """The Flax module, sized to these vocabularies."""
        return build_recommender(self.parts, vocabularies, DTYPES[self.settings["precision"]])

    def evaluator(self, recommender: Recommender, log: EncodedLog) -> Evaluator:
        """What measures a recommender's weights on a log, with this experiment's metrics."""
        return Evaluator(recommender, log, self.grouping, self.metrics, self.settings["top_k"])

    def model(
        self,
        recommender: Recommender,
        vocabularies: Mapping[str, Vocabulary],
        sampler: Sampler,
        start: Start | None,
    ) -> Model:
        """All that a training step needs."""
        tuned = (
            {"news_encoder": {BERT: {"tuned": self.titles.tuned_weights()}}} if self.titles else {}
        )
        return Model(
            recommender=recommender,
            objectives=self._objectives(),
            optimizer=self._optimizer(sampler.steps_per_epoch),
            user_rows=self.settings["train.user_updates"] == "rows",
            catalogue=sampler.articles.catalogue,
            pretrained=Pretrained(pretrained_rows(recommender, vocabularies), tuned),
            defaults=self.replica(0),
            start=start,
            own_step=CustomStep(step) if (step := self.settings["train.step"]) else None,
        )

    def _objectives(self) -> tuple[Objective, ...]:
        if is_custom(self.settings["objective"]):
            return (CustomObjective(self.settings["objective"]),)
        return tuple((OBJECTIVES | {"mix": Mix(self.settings["scl_weight"])}).values())

    def _optimizer(self, steps_per_epoch: int) -> Optimizer:
        train = self.settings.section("train")
        return Optimizer(
            name=train["optimizer"],
            weight_decay=train["weight_decay"],
            clip_norm=train["clip_norm"],
            schedule=train["schedule"],
            warmup_steps=train["warmup_steps"],
            # Left out where it plays no part, so that another number of epochs compiles nothing.
            total_steps=0 if train["schedule"] == "constant" else train["epochs"] * steps_per_epoch,
            head_learning_rate=self.settings.in_effect.get("head.learning_rate"),
        )


def parse_options(settings: Settings) -> ParseOptions:
    """The settings that apply while logs are read and split."""
    data = settings.section("data")
    return ParseOptions(data["history_length"], data["drop_missing"], data["holdout"])


def step_identity(settings: Settings) -> str:
    """Text that is equal for runs which can be replicas of one compiled step."""
    own = {"temperature": None, "train.learning_rate": None}
    if not is_custom(settings["objective"]):
        own["objective"] = None
    return repr(sorted({**settings.values, **own}.items()))
