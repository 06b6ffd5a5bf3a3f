"""Fills in what a config leaves open, and builds the objects that it describes."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import flax.linen as nn
from ml_collections import ConfigDict

from nnr_jax.batching.catalogue import Grouping
from nnr_jax.config.checks import check
from nnr_jax.config.language import resolve_language_model, titles_of
from nnr_jax.config.loading import complete, is_study
from nnr_jax.config.parts import label_parts
from nnr_jax.custom.functions import CustomMetric, CustomObjective
from nnr_jax.custom.identity import is_label, name_of
from nnr_jax.custom.modules import CustomNews, CustomScorer, CustomUser
from nnr_jax.data.fields import PIECES, Fields
from nnr_jax.data.loaded import Reading
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError
from nnr_jax.metrics import Metric
from nnr_jax.models.build import Pretrained, build_model, pretrained_rows
from nnr_jax.models.parts import NewsEncoder, Scorer, UserEncoder
from nnr_jax.models.recipes import RECIPES, Recipe, family_of
from nnr_jax.models.recommender import Recommender
from nnr_jax.models.scorers import DotProduct
from nnr_jax.models.users import LateFusion
from nnr_jax.models.views import BERT
from nnr_jax.objectives import CONTRASTIVE, OBJECTIVES, Mix
from nnr_jax.training.optimizer import Optimizer
from nnr_jax.training.precision import DTYPES, best_precision
from nnr_jax.training.step import Learner, Replica

Part = TypeVar("Part", bound=nn.Module)
# For a model that the study does not have.
SCL_TEMPERATURE = 0.1


def resolve(settings: ConfigDict) -> ConfigDict:
    """A checked copy that records every choice, so that it outlives changes to the defaults."""
    config = complete(settings)
    if is_study(config):
        raise InputError("this is a study's config; run it with `nnr-jax study`")
    label_parts(config)
    check(config)
    shipped = RECIPES[config.model]
    if config.precision == "auto":
        config.precision = best_precision()
    if config.temperature is None:
        contrastive = shipped.scl_temperatures[0] if shipped.scl_temperatures else SCL_TEMPERATURE
        config.temperature = contrastive if config.objective in CONTRASTIVE else 1.0
    config.train.batch_size = config.train.batch_size or shipped.batch_size
    if config.train.weight_decay is None:
        config.train.weight_decay = 0.01 if config.train.optimizer == "adamw" else 0.0
    if config.data.train:
        config.data.synthetic = None
    if config.fusion == "late" and is_label(own := config.user.scorer or config.user.encoder):
        raise InputError(f"late fusion would not use your {name_of(own)}; set fusion=early")
    config.news.encoder = config.news.encoder or config.model
    config.user.encoder = config.user.encoder or config.model
    resolve_language_model(config)
    for section, part in ((config.news, _news_of(config)), (config.user, _user_of(config)[0])):
        for name in set(section.keys()) - {"encoder", "scorer"}:
            section[name] = getattr(part, name, None)
    return config


def recipe_of(config: ConfigDict) -> Recipe:
    recipe = dataclasses.replace(RECIPES[config.model], news=_news_of(config))
    if config.fusion == "late":
        return recipe.late()
    user, scorer = _user_of(config)
    return dataclasses.replace(recipe, user=user, scorer=scorer)


def news_family(config: ConfigDict) -> str:
    chosen = config.news.encoder
    return chosen if is_label(chosen) else family_of(chosen)


def recipe_is_candidate_aware(config: ConfigDict) -> bool:
    """As far as a stored config can tell, which is not for custom parts."""
    recipe = RECIPES.get(config.user.encoder)
    return config.fusion == "early" and recipe is not None and recipe.user.needs.candidate


def _news_of(config: ConfigDict) -> NewsEncoder:
    chosen = config.news.encoder
    news = _sized(CustomNews(chosen) if is_label(chosen) else RECIPES[chosen].news, config.news)
    return news.clone(bert=titles.bert) if (titles := titles_of(config)) else news


def _user_of(config: ConfigDict) -> tuple[UserEncoder, Scorer]:
    """A shipped scorer comes with its user encoder."""
    chosen = config.user.encoder
    user: UserEncoder = CustomUser(custom=chosen) if is_label(chosen) else RECIPES[chosen].user
    scorer: Scorer = DotProduct() if is_label(chosen) else RECIPES[chosen].scorer
    if config.user.scorer:
        scorer = custom = CustomScorer(config.user.scorer)
        if is_label(chosen) and not custom.reads_user:
            raise InputError(f"the scorer must take `user`, or {name_of(chosen)} would not be used")
        user = user if custom.reads_user else LateFusion()
    return _sized(user, config.user), _sized(scorer, config.user)


def _sized(part: Part, sizes: ConfigDict) -> Part:
    """Sizes that the part does not have are passed over, so that one config fits all models."""
    names = {field.name for field in dataclasses.fields(part)}
    return part.clone(**{name: v for name, v in sizes.items() if name in names and v is not None})


def reading_of(config: ConfigDict) -> Reading:
    return Reading(config.data.history_length, config.data.drop_missing)


def fields_of(config: ConfigDict) -> Fields:
    recipe, names = recipe_of(config), {field.name for field in dataclasses.fields(Fields)}
    limits = {name: value for name, value in config.data.items() if name in names}
    tokenized = tuple(name for name in recipe.news.needs.fields if name != PIECES)
    return Fields(tokenized, columns=recipe.columns, title_reader=titles_of(config), **limits)


def model_of(config: ConfigDict, vocabularies: Mapping[str, Vocabulary]) -> Recommender:
    return build_model(recipe_of(config), vocabularies, DTYPES[config.precision])


def pretrained_of(
    config: ConfigDict, model: Recommender, vocabularies: Mapping[str, Vocabulary]
) -> Pretrained:
    titles = titles_of(config)
    layers = {"news_encoder": {BERT: {"tuned": titles.tuned_weights()}}} if titles else {}
    return Pretrained(pretrained_rows(model, vocabularies), layers)


def metrics_of(config: ConfigDict) -> dict[str, Metric]:
    return {name_of(metric): CustomMetric(metric) for metric in config.metrics}


def grouping_of(config: ConfigDict, model: Recommender) -> Grouping:
    return Grouping(
        title_edges=config.batching.title_groups,
        history_edges=config.batching.history_groups,
        history_length=config.data.history_length,
        personalised=model.personalised,
        candidate_aware=model.candidate_aware,
        timed=model.timed,
    )


def learner_of(config: ConfigDict, model: Recommender, steps_per_epoch: int) -> Learner:
    train = config.train
    optimizer = Optimizer(
        name=train.optimizer,
        weight_decay=train.weight_decay,
        clip_norm=train.clip_norm,
        schedule=train.schedule,
        warmup_steps=train.warmup_steps,
        # Left out where it plays no part, so that another number of epochs compiles nothing.
        total_steps=0 if train.schedule == "constant" else train.epochs * steps_per_epoch,
    )
    objectives = tuple((OBJECTIVES | {"mix": Mix(config.scl_weight)}).values())
    if is_label(config.objective):
        objectives = (CustomObjective(config.objective),)
    return Learner(model, objectives, optimizer, user_rows=train.user_updates == "rows")


def replica_of(config: ConfigDict, seed: int) -> Replica:
    objective = 0 if is_label(config.objective) else list(OBJECTIVES).index(config.objective)
    return Replica(seed, config.train.learning_rate, config.temperature, objective)
