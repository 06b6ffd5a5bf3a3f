"""Prepares the inputs of a part that runs as a whole, rather than in stages."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from nnr_jax.models.base import Article, NewsEncoder
from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.part import Part


def article_inputs(encoder: NewsEncoder, article: Article) -> dict[str, Any]:
    """The articles under every name by which a news encoder may ask for them."""
    fields = {name: _safely_padded(encoder, *tokens) for name, tokens in article.items()}
    title = dict(zip(("words", "mask"), fields.get("title", ()), strict=False))
    return {"article": fields, **fields, **title}


def click_inputs(part: Part, mask: Array, per_click: Mapping[str, Array]) -> dict[str, Any]:
    """The clicks' vectors and columns under their names, and their `mask`."""
    inputs = {}
    for name, steps in per_click.items():
        inputs[name], inputs["mask"] = _safely_padded(part, steps, mask)
    return inputs


def _safely_padded(part: Part, steps: Array, mask: Array) -> Tokens:
    """Padding is zero, and an empty row gets one zero step, so that a plain mean stays finite.

    Stages deal with empty rows themselves. A part that has any gets the true mask, so that a
    subclass which calls its parent's `__call__` gives the parent's numbers.
    """
    zeroed = jnp.where(mask[..., None], steps, 0)
    return Tokens(zeroed, mask if part.has_stages else mask.at[:, 0].set(True))
