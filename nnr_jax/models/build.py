"""Sizes a recipe's parts to a dataset, and draws their first parameters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array
from jax.typing import DTypeLike

from nnr_jax.batching.batch import Batch, Mentions, Pairs, Users
from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.data.fields import COLUMN, PIECES, VOCABULARY_OF
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.models.embeddings import Table
from nnr_jax.models.recipes import Recipe
from nnr_jax.models.recommender import Recommender, user_vectors_of

FUSIONS = ("early", "late")
PARTS = {
    "embeddings": "embeddings",
    "news_encoder": "news",
    "user_encoder": "user",
    "scorer": "user",
}
Params = dict[str, Any]


class Pretrained(NamedTuple):
    """For each table, some rows and the vectors that they start from. `layers` are parameters."""

    tables: Mapping[str, tuple[Any, Any]]
    layers: Params


NOTHING_PRETRAINED = Pretrained({}, {})


def build_model(
    recipe: Recipe, vocabularies: Mapping[str, Vocabulary], dtype: DTypeLike
) -> Recommender:
    news, tables = recipe.news, []
    for name in sorted({VOCABULARY_OF[field] for field in news.needs.fields}):
        vocabulary = vocabularies[name]
        width = news.needs.category_width if name == "categories" else vocabulary.pretrained.width
        trained = name != PIECES or bool(vocabulary.trained)
        tables.append(Table(name, vocabulary.size, width, vocabulary.scale(), trained))
    columns = {name: vocabularies[COLUMN + name].pretrained.width for name in recipe.columns}
    news = news.sized({table.name: table.width for table in tables}, columns)
    user = recipe.user.clone(width=news.output_width)
    for wanted in user_vectors_of(news, user):
        tables.append(Table(wanted.name, vocabularies["users"].size, wanted.width, wanted.scale))
    distinct = tuple({table.name: table for table in tables}.values())
    return Recommender(news, user, recipe.scorer, distinct, tuple(columns.items()), dtype)


def pretrained_rows(model: Recommender, vocabularies: Mapping[str, Vocabulary]) -> dict:
    names = {table.name for table in model.tables}
    return {
        name: vocabulary.initial_rows()
        for name, vocabulary in vocabularies.items()
        if name in names and vocabulary.pretrained.tokens
    }


def init_params(model: Recommender, key: Array, pretrained: Pretrained) -> Params:
    params = dict(model.clone(dtype=jnp.float32).init(key, *_example(model, 3, 5))["params"])
    for name, (rows, vectors) in pretrained.tables.items():
        params["embeddings"][name] = params["embeddings"][name].at[rows].set(vectors)
    return unflatten_dict(flatten_dict(params) | flatten_dict(pretrained.layers))


def abstract_params(model: Recommender) -> Params:
    """The parameters' shapes and dtypes, without the memory."""
    return jax.eval_shape(lambda: init_params(model, jax.random.key(0), NOTHING_PRETRAINED))


def check_shapes(model: Recommender) -> None:
    """Applies the parameters to other sizes than they were made for, as length groups will."""
    variables = {"params": abstract_params(model)}
    jax.eval_shape(lambda given: model.apply(given, *_example(model, 2, 7)), variables)


def count_parameters(model: Recommender) -> dict[str, int]:
    """By part. User-id vectors count with the encoder that reads them, and the scorer as "user"."""
    params, counts = abstract_params(model), dict.fromkeys(PARTS.values(), 0)
    for name, part in params.items():
        counts[PARTS[name]] += sum(array.size for array in jax.tree.leaves(part))
    news_users = [wanted.name for wanted in user_vectors_of(model.news_encoder)]
    for name in {it.name for it in user_vectors_of(model.news_encoder, model.user_encoder)}:
        counts["embeddings"] -= params["embeddings"][name].size
        counts["news" if name in news_users else "user"] += params["embeddings"][name].size
    return counts


def _example(model: Recommender, rows: int, length: int) -> tuple[Catalogue, Batch]:
    row, cells = jnp.zeros(rows, jnp.int32), jnp.zeros((rows, length), jnp.int32)
    fields = {
        name: cells[:, :1] if VOCABULARY_OF[name] == "categories" else cells
        for name in model.news_encoder.needs.fields
    }
    fields.update({name: jnp.zeros((rows, width)) for name, width in model.column_widths})
    users = Users(row, row, cells, cells == 0)
    batch = Batch((row,), (Mentions(row, row),), (users,), (Pairs(row, row),))
    frozen = {it.name: jnp.zeros((1, it.width)) for it in model.tables if not it.trained}
    return Catalogue(dict(fields), frozen, (length,)), batch
