"""Reads datasets. Each has a reader that yields the same tables, and shared code checks them."""

from nnr_jax.data.readers.folders import (
    fingerprints,
    input_files,
    read_articles,
    read_impressions,
    read_log,
)
from nnr_jax.data.readers.protocol import ParseOptions, Reader
from nnr_jax.data.readers.registry import register_reader

__all__ = [
    "ParseOptions",
    "Reader",
    "fingerprints",
    "input_files",
    "read_articles",
    "read_impressions",
    "read_log",
    "register_reader",
]
