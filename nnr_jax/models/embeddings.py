"""Embedding tables. The recommender looks ids up, so encoders see only vectors."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from nnr_jax.data.encoded import FIRST_ID


class Tokens(NamedTuple):
    """One field of some articles, as `vectors` and their `mask`.

    Padding and unknown tokens are zero vectors. Only padding is masked.
    """

    vectors: Float[Array, "rows length width"]
    mask: Bool[Array, "rows length"]


@dataclasses.dataclass(frozen=True)
class Table:
    """The shape of an embedding table.

    `size` counts the padding and unknown ids, and random rows start with the spread `scale`.
    A table that is not `trained` has no parameter: all of its rows come frozen with the articles.
    """

    name: str
    size: int
    width: int
    scale: float
    trained: bool = True


class Embeddings(nn.Module):
    """All of a model's embedding tables."""

    tables: tuple[Table, ...]

    def setup(self) -> None:
        self.rows = {
            table.name: self.param(
                table.name, nn.initializers.normal(table.scale), (table.size, table.width)
            )
            for table in self.tables
            if table.trained
        }

    def __call__(self, name: str, ids: Array, frozen: Array | None = None) -> Array:
        """The vectors of these ids. They are fp32, so that a word's gradient is summed in fp32."""
        if name not in self.rows:
            assert frozen is not None
            return _rows_from(frozen, ids - FIRST_ID, first=0)
        table = self.rows[name]
        vectors = _rows_from(table, ids, first=FIRST_ID)
        return (
            vectors if frozen is None else vectors + _rows_from(frozen, ids - len(table), first=0)
        )


def _rows_from(table: Array, ids: Array, first: int) -> Array:
    """The table's rows, with zeros for ids before `first` or past the end."""
    return jnp.take(table, jnp.where(ids >= first, ids, len(table)), axis=0, fill_value=0)


def gather(tree: Any, rows: Any) -> Any:
    """Rows of every array. A row used many times has its gradient summed in fp32."""

    def take(array: Array) -> Array:
        if not jnp.issubdtype(array.dtype, jnp.floating):
            return jnp.asarray(array)[rows]
        return jnp.asarray(array, jnp.float32).at[rows].get(mode="clip").astype(array.dtype)

    return jax.tree.map(take, tree)


def concatenate(groups: Sequence[Any]) -> Any:
    """Joins pytrees of the same structure along their first axis."""
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *groups)
