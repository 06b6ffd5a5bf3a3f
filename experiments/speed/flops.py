"""Counts the matrix products that a training step cannot do without."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

import nnr_jax
from nnr_jax.data.fields import title_lengths
from nnr_jax.models.build import abstract_params, example_batch


def useful_flops(setup: nnr_jax.Setup) -> float:
    """Forward and backward, for a batch whose titles and histories all have their mean length."""
    model, catalogue, parts = setup.recommender, setup.model.catalogue, setup.recommender.parts
    batch = next(setup.sampler.draws(0, 1)).batch
    articles = np.concatenate(batch.articles)
    clicks = np.concatenate([users.mask.sum(axis=1) for users in batch.users])
    pairs = sum(len(group.users) for group in batch.pairs)
    sizes = (len(articles), len(clicks), max(1, round(clicks.mean())), pairs)
    even = example_batch(parts, *sizes)
    length = max(1, round(title_lengths(catalogue.fields)[0][articles].mean()))

    def total(params: Any) -> jax.Array:
        cut = dataclasses.replace(catalogue, lengths=(length,))
        scored: Any = model.apply(model.variables_for(params), cut, even)
        return scored.scores.sum()

    return _products(jax.make_jaxpr(jax.grad(total))(abstract_params(model)).jaxpr)


def _products(program: Jaxpr) -> float:
    flops = 0.0
    for step in program.eqns:
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            left, result = (value.aval.shape for value in (step.invars[0], step.outvars[0]))  # type: ignore[attr-defined]
            flops += 2 * math.prod(result) * math.prod(left[axis] for axis in summed)
        flops += step.params.get("length", 1) * sum(map(_products, jaxprs_in_params(step.params)))
    return flops
