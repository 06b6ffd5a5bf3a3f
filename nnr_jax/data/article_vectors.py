"""Precomputed vectors for articles, from a Parquet or .npz file."""

import functools
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.columns import require_column
from nnr_jax.data.location import fingerprint, locate, open_bytes, suffix_of
from nnr_jax.data.log import Log
from nnr_jax.data.readers.names import ARTICLE_NAMES, meaning_of
from nnr_jax.data.readers.parquet import read_parquet
from nnr_jax.data.text import as_ids
from nnr_jax.errors import InputError
from nnr_jax.notes import note

# The name of the field, of its vocabulary, and of an article column that can stand in for the file.
ARTICLE_VECTORS = "article_vectors"
FORMS = "a .parquet file with ids and a column of vectors, or an .npz file with `ids` and a matrix"


def vectors_of(log: Log, path: Path | None, drop_missing: bool) -> np.ndarray:
    """A vector for each of a log's articles: from its own column, or else from the file."""
    if ARTICLE_VECTORS in log.columns:
        return require_column(log, ARTICLE_VECTORS)
    if not path:
        raise InputError(
            f"the view `vectors` needs the file data.article_vectors, or a column "
            f"{ARTICLE_VECTORS!r} among the articles of {log}"
        )
    ids, vectors = _read(path, fingerprint(path))
    rows = ids.get_indexer(log.articles["id"])
    found = vectors[rows]
    if (is_missing := (rows < 0) | ~np.isfinite(found).all(axis=1)).any():
        lack = (
            f"{path} has no finite vector for {is_missing.sum():,} of the {len(rows):,} articles "
            f"of {log}, such as {log.articles['id'].iloc[is_missing.argmax()]!r}"
        )
        if is_missing.all():
            raise InputError(f"{lack}; its own ids are like {ids[0]!r}")
        if not drop_missing:
            raise InputError(f"{lack}; add them, or set data.drop_missing=True to give them zeros")
        note(f"{lack}; they get zeros")
        found[is_missing] = 0
    return found


@functools.lru_cache(maxsize=1)
def _read(path: Path, _fingerprint: str) -> tuple[pd.Index, np.ndarray]:
    """The file's distinct ids, and their vectors in fp32."""
    readers = {".parquet": _from_parquet, ".npz": _from_npz}
    if suffix_of(path) not in readers:
        raise InputError(f"{path} must be {FORMS}")
    cells, vectors = readers[suffix_of(path)](path)
    if len(cells) != len(vectors) or not vectors.size:
        raise InputError(f"{path} has {len(cells):,} ids for vectors of the shape {vectors.shape}")
    ids = pd.Index(as_ids(cells).to_pylist())
    if ids.is_unique:
        return ids, vectors
    is_first = ~ids.duplicated()
    firsts = vectors[is_first][ids[is_first].get_indexer(ids)]
    if not (agrees := np.isclose(firsts, vectors, equal_nan=True).all(axis=1)).all():
        raise InputError(f"{path} has two different vectors for {ids[agrees.argmin()]!r}")
    return ids[is_first], vectors[is_first]


def _from_parquet(path: Path) -> tuple[pa.Array, np.ndarray]:
    table = pa.concat_tables(pa.table(dict(block.columns)) for block in read_parquet(locate(path)))
    named = [name for name in table.column_names if meaning_of(name, ARTICLE_NAMES) == "id"]
    others = [field for field in table.schema if field.name not in named]
    lists = [field.name for field in others if _holds_vectors(field.type)]
    numbers = [field.name for field in others if pa.types.is_floating(field.type)]
    if len(named) != 1 or len(lists) > 1 or not (lists or numbers):
        raise InputError(
            f"{path} must have one column of ids, named `id` or `article_id`, and either one "
            f"column of vectors or a column for each number; it has: {_listed(table.column_names)}"
        )
    if not lists:
        columns = [table[name].to_numpy() for name in numbers]
        return table[named[0]].combine_chunks(), np.column_stack(columns).astype(np.float32)
    table = table.filter(pc.list_value_length(table[lists[0]]).fill_null(0).to_numpy() > 0)
    widths = pc.unique(pc.list_value_length(table[lists[0]])).to_pylist()
    if len(widths) != 1:
        raise InputError(f"{path} must have vectors of one width, not of {sorted(widths)[:5]}")
    values = pc.list_flatten(table[lists[0]]).to_numpy().astype(np.float32, copy=False)
    return table[named[0]].combine_chunks(), values.reshape(-1, widths[0])


def _holds_vectors(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and pa.types.is_floating(kind.value_type)


def _from_npz(path: Path) -> tuple[pd.Series, np.ndarray]:
    with open_bytes(locate(path)) as file:
        content = io.BytesIO(file.read())
    try:
        arrays = dict(np.load(content, allow_pickle=False))
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which are not loaded; save text ids as "
            "np.array(ids, dtype=str)"
        ) from error
    ids = [array for array in arrays.values() if array.ndim == 1]
    matrices = [array for array in arrays.values() if array.ndim == 2 and array.dtype.kind in "fiu"]
    ids = [arrays["ids"]] if "ids" in arrays else ids
    if len(ids) != 1 or ids[0].ndim != 1 or len(matrices) != 1:
        raise InputError(f"{path} must hold `ids` and one matrix; it has: {_listed(list(arrays))}")
    return pd.Series(ids[0].astype(str)), matrices[0].astype(np.float32, copy=False)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", …" if len(names) > 8 else "")
