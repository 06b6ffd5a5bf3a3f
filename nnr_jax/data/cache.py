"""Parsed files, kept as Arrow tables under a hash of their content, the settings and the parser."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
from pyarrow import feather

from nnr_jax.data.location import Location, fingerprint
from nnr_jax.errors import InputError
from nnr_jax.files import cache_folder, replacing


def cached(files: Sequence[Location], settings: object, parse: Callable[[], pa.Table]) -> pa.Table:
    """An edit to one of the files is seen whatever its modification time."""
    prints = [fingerprint(file) for file in files]
    key = hashlib.sha256(repr((prints, settings, _parser_version())).encode()).hexdigest()
    entry = cache_folder() / "parsed" / f"{key}.arrow"
    with contextlib.suppress(OSError, pa.ArrowInvalid):
        return feather.read_table(entry)
    table = parse().combine_chunks()
    for file, before in zip(files, prints, strict=True):
        if fingerprint(file) != before:
            raise InputError(f"{file} changed while it was being read")
    # A full or read-only cache only costs time.
    with contextlib.suppress(OSError), replacing(entry) as draft:
        feather.write_feather(table, draft, "uncompressed", chunksize=max(len(table), 1))
    return table


@functools.cache
def _parser_version() -> list[str]:
    return [fingerprint(path) for path in sorted(Path(__file__).parent.rglob("*.py"))]
