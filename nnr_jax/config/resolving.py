"""Fills in what a config leaves open, and builds the objects that it describes."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import flax.linen as nn
from ml_collections import ConfigDict

from nnr_jax.batching.catalogue import Grouping
from nnr_jax.config.checks import check
from nnr_jax.config.loading import complete
from nnr_jax.data.fields import Fields
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.models.build import build_model
from nnr_jax.models.recipes import RECIPES, Recipe
from nnr_jax.models.recommender import Recommender
from nnr_jax.objectives import OBJECTIVES
from nnr_jax.training.optimizer import Optimizer
from nnr_jax.training.precision import DTYPES, best_precision
from nnr_jax.training.step import Learner

Part = TypeVar("Part", bound=nn.Module)


def resolve(settings: ConfigDict) -> ConfigDict:
    """A checked copy that records every choice, so that it outlives changes to the defaults."""
    config = complete(settings)
    check(config)
    if config.precision == "auto":
        config.precision = best_precision()
    if config.temperature is None:
        scl = config.objective == "scl"
        config.temperature = RECIPES[config.model].scl_temperature if scl else 1.0
    if config.train.weight_decay is None:
        config.train.weight_decay = 0.01 if config.train.optimizer == "adamw" else 0.0
    if config.data.train:
        config.data.synthetic = None
    config.news.encoder = config.news.encoder or config.model
    config.user.encoder = config.user.encoder or config.model
    recipe = recipe_of(config)
    for section, part in ((config.news, recipe.news), (config.user, recipe.user)):
        for name in set(section.keys()) - {"encoder"}:
            section[name] = getattr(part, name, None)
    return config


def recipe_of(config: ConfigDict) -> Recipe:
    """The scorer comes with the user encoder."""
    recipe = RECIPES[config.user.encoder]
    news = _sized(RECIPES[config.news.encoder].news, config.news)
    user, scorer = _sized(recipe.user, config.user), _sized(recipe.scorer, config.user)
    return dataclasses.replace(recipe, news=news, user=user, scorer=scorer)


def _sized(part: Part, sizes: ConfigDict) -> Part:
    """Sizes that the part does not have are passed over, so that one config fits all models."""
    names = {field.name for field in dataclasses.fields(part)}
    return part.clone(**{name: v for name, v in sizes.items() if name in names and v is not None})


def fields_of(config: ConfigDict) -> Fields:
    names = [field.name for field in dataclasses.fields(Fields) if field.name != "names"]
    return Fields(
        recipe_of(config).news.needs.fields, **{name: config.data[name] for name in names}
    )


def model_of(config: ConfigDict, vocabularies: Mapping[str, Vocabulary]) -> Recommender:
    return build_model(recipe_of(config), config.fusion, vocabularies, DTYPES[config.precision])


def grouping_of(config: ConfigDict, model: Recommender) -> Grouping:
    return Grouping(
        title_edges=config.batching.title_groups,
        history_edges=config.batching.history_groups,
        history_length=config.data.history_length,
        personalised=model.personalised,
        candidate_aware=model.user_encoder.needs.candidate,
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
    return Learner(model, OBJECTIVES[config.objective], optimizer)
