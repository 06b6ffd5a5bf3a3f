"""The largest dot products of users' vectors with a catalogue's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

# The shortlist is this many times as long as the result.
SHORTLIST = 8
# Covers the rounding of fp32, relative to the product of the two vectors' lengths.
ROUNDING = 1e-5


class Coarse(NamedTuple):
    """Vectors in a quarter of the bytes. Each is `centre + scale * digits`, within `error`."""

    centre: Array
    digits: Array
    scale: Array
    error: Array
    length: Array


@jax.jit
def coarsened(vectors: Array) -> Coarse:
    vectors = vectors.astype(jnp.float32)
    centre = vectors.mean(axis=0)
    digits, scale, error = _in_bytes(vectors - centre[None])
    error += ROUNDING * jnp.linalg.norm(vectors, axis=1)
    return Coarse(centre, digits, scale, error, scale * jnp.linalg.norm(digits * 1.0, axis=1))


def top_products(users: Array, vectors: Array, count: ArrayLike, k: int) -> tuple[Array, Array]:
    """Each user's `k` largest products with the first `count` vectors, and those vectors' rows."""
    return jax.lax.top_k(_of_the_first(count, _products(users, vectors)), k)


def top_products_of_one(
    user: Array, vectors: Array, coarse: Coarse, count: int, k: int
) -> tuple[Array, Array]:
    """The same for one user, whose time would all go into reading the vectors from memory.

    The coarse vectors bound each product from above, and only a shortlist is worked out exactly.
    If an article outside it could still be among the best, all are.
    """
    user = user.astype(jnp.float32)
    # A second row of digits holds what the first misses. XLA is also far slower with one row.
    first, first_scale, _ = _in_bytes(user)
    second, second_scale, error = _in_bytes(user - first_scale[:, None] * first)
    whole = jnp.einsum(
        "uw,aw->ua", jnp.vstack([first, second]), coarse.digits, preferred_element_type=jnp.int32
    )
    bounds = coarse.scale * (first_scale * whole[0] + second_scale * whole[1])
    bounds += jnp.linalg.norm(user) * coarse.error + error * coarse.length
    bounds += _products(user, coarse.centre[None])[0]
    highest, rows = jax.lax.top_k(_of_the_first(count, bounds[None]), SHORTLIST * k)
    rows = jnp.sort(rows[0])  # So that ties go to the earlier article, as they do otherwise.
    scores, places = top_products(user, vectors[rows], (rows < count).sum(), k)
    return jax.lax.cond(
        scores.min() > highest.min(),
        lambda: (scores, rows[places]),
        lambda: tuple(top_products(user, vectors, count, k)),
    )


def _products(users: Array, vectors: Array) -> Array:
    users, vectors = users.astype(jnp.float32), vectors.astype(jnp.float32)
    return jnp.einsum("uw,aw->ua", users, vectors, precision="highest")


def _of_the_first(count: ArrayLike, scores: Array) -> Array:
    return jnp.where(jnp.arange(scores.shape[1])[None] < count, scores, -jnp.inf)


def _in_bytes(vectors: Array) -> tuple[Array, Array, Array]:
    """Each row as digits from -127 to 127, their scale, and the length of what they miss."""
    scale = jnp.maximum(jnp.abs(vectors).max(axis=1, keepdims=True), 1e-30) / 127
    digits = jnp.round(vectors / scale)
    return digits.astype(jnp.int8), scale[:, 0], jnp.linalg.norm(vectors - scale * digits, axis=1)
