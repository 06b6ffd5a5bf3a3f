"""Numeric article columns, such as precomputed embeddings."""

import contextlib

import numpy as np
import pandas as pd

from nnr_jax.data.folder import Folder
from nnr_jax.data.tables import unix_seconds
from nnr_jax.errors import InputError


def numeric_columns(table: pd.DataFrame, ids: pd.Series) -> dict[str, np.ndarray]:
    """The columns of numbers, times or vectors, as `[articles, width]` in the order of `ids`."""
    table = table.set_axis(table["id"].astype(str).str.strip()).drop(columns="id")
    rows = table[~table.index.duplicated()].reindex(ids)
    columns = {}
    for name, cells in rows.items():
        with contextlib.suppress(ValueError, TypeError):
            columns[str(name)] = _as_array(cells)
    return columns


def _as_array(cells: pd.Series) -> np.ndarray:
    if pd.api.types.is_datetime64_any_dtype(cells):
        times = pd.to_datetime(cells, utc=True).dt.tz_localize(None).to_numpy()
        return np.where(cells.isna(), np.nan, unix_seconds(times)).astype(np.float32)[:, None]
    present = np.array(cells.dropna().tolist())
    if present.dtype.kind not in "biuf":
        raise TypeError("not numbers")
    values = np.full((len(cells), present[0].size if len(present) else 1), np.nan, np.float32)
    values[cells.notna()] = present.reshape(-1, values.shape[1])
    return values


def require_column(folder: Folder, name: str) -> np.ndarray:
    if name not in folder.columns:
        raise InputError(
            f"a part asks for {name!r}, but {folder} has no article column of that name with "
            f"numbers, times or vectors of one width; it has: {', '.join(folder.columns) or 'none'}"
        )
    values = folder.columns[name]
    for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
        raise InputError(f"{folder}: article {folder.news['id'].iloc[row]} has no finite {name!r}")
    return values
