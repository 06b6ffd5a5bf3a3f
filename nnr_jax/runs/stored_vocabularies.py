"""A run's vocabularies on disk: each one's tokens as JSON, and its vectors as an array."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnr_jax.data.vectors import Vectors
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError
from nnr_jax.files import read_json, reading, replacing, write_json


def keep_vocabularies(folder: Path, vocabularies: Mapping[str, Vocabulary]) -> None:
    """Saves the vocabularies. If a run has them already, its checkpoints' rows must still fit."""
    if folder.exists():
        stored = load_vocabularies(folder)
        for name, vocabulary in vocabularies.items():
            if name not in stored or stored[name].trained != vocabulary.trained:
                raise InputError(
                    f"{folder} does not have this data's {name}; give another --workdir"
                )
        return
    with replacing(folder) as draft:
        for name, vocabulary in vocabularies.items():
            tokens = {"trained": vocabulary.trained, "pretrained": vocabulary.pretrained.tokens}
            write_json(draft / f"{name}.json", tokens | {"checksum": _checksum(vocabulary)})
            np.save(draft / f"{name}.npy", vocabulary.pretrained.values)


def load_vocabularies(folder: Path) -> dict[str, Vocabulary]:
    files = sorted({*folder.glob("[a-z]*.npy"), *folder.glob("[a-z]*.json")})
    if not files:
        raise InputError(f"{folder.parent} has no vocabularies; copy the whole workdir")
    return {name: _load(folder, name) for name in dict.fromkeys(file.stem for file in files)}


def _load(folder: Path, name: str) -> Vocabulary:
    tokens_file, vectors_file = folder / f"{name}.json", folder / f"{name}.npy"
    if not (tokens_file.exists() and vectors_file.exists()):
        raise InputError(f"{folder} lacks a file of its {name}; copy the whole workdir")
    with reading(vectors_file):
        values = np.load(vectors_file, allow_pickle=False)
    with reading(tokens_file):
        stored = read_json(tokens_file)
        vocabulary = Vocabulary(
            list(stored["trained"]), Vectors(list(stored["pretrained"]), values)
        )
        checksum = _checksum(vocabulary)
        if len(stored["pretrained"]) != len(values) or stored.get("checksum", checksum) != checksum:
            raise ValueError(f"it and {vectors_file.name} are not as they were saved")
    return vocabulary


def _checksum(vocabulary: Vocabulary) -> str:
    tokens = ascii((vocabulary.trained, vocabulary.pretrained.tokens)).encode()
    return hashlib.sha256(tokens + vocabulary.pretrained.values.tobytes()).hexdigest()[:16]
