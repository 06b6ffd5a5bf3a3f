"""The cache's files. Each ends in a checksum, so that a damaged one counts as absent."""

import contextlib
import zlib
from pathlib import Path

import pyarrow as pa

from nnr_jax.files import replacing

CHECKSUM_BYTES = 4


def load(entry: Path) -> pa.Buffer | None:
    """What was stored, or None if the file is absent or has changed since."""
    with contextlib.suppress(OSError), pa.OSFile(str(entry)) as file:
        content = file.read_buffer(max(file.size() - CHECKSUM_BYTES, 0))
        if file.read() == _checksum(entry, content):
            return content
    return None


def store(entry: Path, content: bytes | pa.Buffer) -> None:
    """Writes the file if it can. A full or read-only cache only costs time."""
    with contextlib.suppress(OSError), replacing(entry) as draft, draft.open("wb") as file:
        file.write(content)
        file.write(_checksum(entry, content))


def _checksum(entry: Path, content: bytes | pa.Buffer) -> bytes:
    return zlib.crc32(content, zlib.crc32(entry.name.encode())).to_bytes(CHECKSUM_BYTES)
