"""Sizes a recipe's parts to a dataset, and draws their first parameters."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from nnr_jax.batching.batch import Batch, Mentions, Pairs, Users
from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.data.fields import VOCABULARY_OF
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.models.embeddings import Table
from nnr_jax.models.recipes import Recipe
from nnr_jax.models.recommender import Recommender, user_vectors_of
from nnr_jax.models.scorers import DotProduct
from nnr_jax.models.users import LateFusion

FUSIONS = ("early", "late")
Params = dict[str, Any]
# For each table, the rows that start from pretrained vectors, and those vectors.
Pretrained = Mapping[str, tuple[Any, Any]]


def build_model(
    recipe: Recipe, fusion: str, vocabularies: Mapping[str, Vocabulary], dtype: DTypeLike
) -> Recommender:
    news = recipe.news
    user, scorer = (
        (recipe.user, recipe.scorer) if fusion == "early" else (LateFusion(), DotProduct())
    )
    user = user.clone(width=news.output_width)
    tables = []
    for name in sorted({VOCABULARY_OF[field] for field in news.needs.fields}):
        vocabulary = vocabularies[name]
        width = news.needs.category_width if name == "categories" else vocabulary.pretrained.width
        tables.append(Table(name, vocabulary.size, width, vocabulary.scale()))
    for wanted in user_vectors_of(news, user):
        tables.append(Table(wanted.name, vocabularies["users"].size, wanted.width, wanted.scale))
    return Recommender(
        news, user, scorer, tuple({table.name: table for table in tables}.values()), dtype
    )


def pretrained_rows(model: Recommender, vocabularies: Mapping[str, Vocabulary]) -> Pretrained:
    names = {table.name for table in model.tables}
    return {
        name: vocabulary.initial_rows()
        for name, vocabulary in vocabularies.items()
        if name in names and vocabulary.pretrained.tokens
    }


def init_params(model: Recommender, key: Array, pretrained: Pretrained) -> Params:
    # No parameter's shape depends on the batch, so one user, click and candidate will do.
    row, cell = jnp.zeros(1, jnp.int32), jnp.zeros((1, 1), jnp.int32)
    catalogue = Catalogue((dict.fromkeys(model.news_encoder.needs.fields, cell),), {})
    batch = Batch((row,), (Mentions(row, row),), (Users(row, cell, cell == 0),), (Pairs(row, row),))
    params = dict(model.clone(dtype=jnp.float32).init(key, catalogue, batch)["params"])
    for name, (rows, vectors) in pretrained.items():
        params["embeddings"][name] = params["embeddings"][name].at[rows].set(vectors)
    return params


def abstract_params(model: Recommender) -> Params:
    """The parameters' shapes and dtypes, without the memory."""
    return jax.eval_shape(lambda: init_params(model, jax.random.key(0), {}))
