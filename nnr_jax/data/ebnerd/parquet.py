"""Parquet files, read in blocks that remember their rows."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nnr_jax.data.location import Location, refuse_lfs_pointer, unzipping
from nnr_jax.data.tsv import Block
from nnr_jax.errors import InputError

ROWS_PER_BLOCK = 1 << 17
LISTS: tuple[str, ...] = (
    "article_ids_inview",
    "article_ids_clicked",
    "article_id_fixed",
    "impression_time_fixed",
)
LISTS += ("ner_clusters",)
TIMES = ("impression_time", "impression_time_fixed")


def read_blocks(
    path: Location,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    may_be_null: Sequence[str],
) -> Iterator[Block]:
    with _opened(path) as file:
        schema, start = file.schema_arrow, 0
        if absent := [name for name in required if name not in schema.names]:
            has = ", ".join(schema.names)
            raise InputError(f"{path} needs the columns {', '.join(absent)}; it has: {has}")
        if not file.metadata.num_rows:
            raise InputError(f"{path} is empty")
        names = [name for name in (*required, *optional) if name in schema.names]
        for name in names:
            _require_type(path, name, schema.field(name).type)
        for batch in file.iter_batches(ROWS_PER_BLOCK, columns=names):
            block = Block(
                path, start + np.arange(len(batch)), {name: batch[name] for name in names}
            )
            for name in [name for name in required if name not in may_be_null]:
                for row in np.flatnonzero(batch[name].is_null(nan_is_null=True))[:1]:
                    raise block.error(row, f"no {name}")
            start += len(batch)
            yield block


def _require_type(path: Location, name: str, kind: pa.DataType) -> None:
    if name in LISTS:
        if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
            raise InputError(f"{path}: {name} must hold lists, not {kind}")
        kind = kind.value_type
    if name in TIMES and not pa.types.is_timestamp(kind):
        raise InputError(f"{path}: {name} must hold timestamps, not {kind}")


@contextlib.contextmanager
def _opened(path: Location) -> Iterator[pq.ParquetFile]:
    with unzipping(path), path.open("rb") as file:
        refuse_lfs_pointer(path, file.read(100).decode("latin-1"))
        try:
            yield pq.ParquetFile(file)
        except pa.ArrowException as error:
            raise InputError(f"{path} is not a whole Parquet file ({error})") from None
