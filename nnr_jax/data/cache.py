"""Parsed files, kept as Arrow tables under a hash of their content, the settings and the parser."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa

from nnr_jax.data import checksums
from nnr_jax.data.location import Location, fingerprint
from nnr_jax.errors import InputError
from nnr_jax.files import cache_folder


def cached(files: Sequence[Location], settings: object, parse: Callable[[], pa.Table]) -> pa.Table:
    """What `parse` returns, in one chunk. An edited file or a damaged entry is parsed again."""
    hashes = [fingerprint(file) for file in files]
    key = hashlib.sha256(repr((hashes, settings, _parser_version())).encode()).hexdigest()
    entry = cache_folder() / "parsed" / f"{key}.arrow"
    if stored := checksums.load(entry):
        return pa.ipc.open_stream(stored).read_all()
    table = parse().combine_chunks()
    for file, before in zip(files, hashes, strict=True):
        if fingerprint(file) != before:
            raise InputError(f"{file} changed while it was being read")
    checksums.store(entry, _serialized(table))
    return table


def _serialized(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


@functools.cache
def _parser_version() -> list[str]:
    return [fingerprint(path) for path in sorted(Path(__file__).parent.rglob("*.py"))]
