"""Numeric article columns, such as precomputed embeddings."""

import contextlib

import numpy as np
import pandas as pd

from nnr_jax.data.log import Log
from nnr_jax.data.tables import unix_seconds
from nnr_jax.errors import InputError


def numeric_columns(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """The columns that hold numbers, times or vectors, each as `[rows, width]` in fp32."""
    columns = {}
    for name, cells in table.items():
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


def require_column(log: Log, name: str) -> np.ndarray:
    """A numeric column of the log's articles, which must be there and have no gaps."""
    if name not in log.columns:
        raise InputError(
            f"a part asks for {name!r}, but {log} has no article column of that name with "
            f"numbers, times or vectors of one width; it has: {', '.join(log.columns) or 'none'}. "
            "If it is a signal, the config's `signals` settings must provide it"
        )
    values = log.columns[name]
    if len(gaps := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        article = log.articles["id"].iloc[gaps[0]]
        raise InputError(f"{log}: article {article} has no finite {name!r}")
    return values
