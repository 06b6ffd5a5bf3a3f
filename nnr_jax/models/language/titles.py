"""Turns titles into what the tuned layers read, by running the frozen ones once."""

import dataclasses
import functools
import hashlib
import inspect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import pyarrow as pa

from nnr_jax.batching.catalogue import LengthGroups
from nnr_jax.data.cache import cached
from nnr_jax.data.encoded import FIRST_ID
from nnr_jax.data.ragged import Ragged, spans
from nnr_jax.data.vectors import Vectors
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.models.attention import SelfAttention
from nnr_jax.models.language.bert import Bert, Positions
from nnr_jax.models.language.files import ModelFiles
from nnr_jax.models.language.weights import Weights
from nnr_jax.models.layers import Dense
from nnr_jax.models.transformer import TransformerLayer
from nnr_jax.notes import note

TITLES_PER_CHUNK, LENGTH_STEP = 64, 3
# Fewer, such as a user's raw titles, are not worth a file.
FEWEST_CACHED = 200


@dataclasses.dataclass(frozen=True)
class Titles:
    """Turns titles into ids of rows: of their pieces' vectors if those train, or else of states.

    Each piece of each title has its own state. With no layer tuned, a title has one, pooled.
    """

    files: ModelFiles
    bert: Bert

    def read(
        self, logs: Sequence[Sequence[str]], vocabulary: Vocabulary | None
    ) -> tuple[Vocabulary, list[tuple[np.ndarray, Any]]]:
        """The vocabulary, and for each log's titles their padded ids and the frozen rows.

        Without a `vocabulary`, the first log is the training log, and gives one.
        """
        if self.bert.tuned_layers is not None:
            return Vocabulary([], Vectors.empty(self.bert.width)), self._ids_of_states(logs)
        encoded = []
        for pieces in map(self._pieces, logs):
            vectors = self._vectors(pieces)
            vocabulary = vocabulary or Vocabulary(vectors.tokens, vectors)
            ids, frozen = vocabulary.with_vectors(vectors).encode(
                pieces.values.astype(str).tolist()
            )
            encoded.append((pieces.with_values(ids).padded(self.bert.length), frozen))
        assert vocabulary is not None
        return vocabulary, encoded

    def tuned_weights(self) -> dict[str, Any]:
        """The parameters from which the tuned layers start."""
        return Weights(self.files, self.bert).tuned()

    def _pieces(self, titles: Sequence[str]) -> Ragged:
        rows = self.files.tokenize(titles, self.bert.length)
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return Ragged.from_lengths(ids, np.array(list(map(len, rows)), int))

    def _vectors(self, pieces: Ragged) -> Vectors:
        ids = np.unique(pieces.values)
        return Vectors(ids.astype(str).tolist(), Weights(self.files, self.bert).pieces(ids))

    def _ids_of_states(self, logs: Sequence[Sequence[str]]) -> list[tuple[np.ndarray, Any]]:
        """All logs point into one table of states, which is kept on the device alone.

        A title is encoded with the first log that has it, so no later log touches training.
        """
        known, blocks = list[str](), []
        for titles in logs:
            if new := sorted(set(titles).difference(known)):
                known += new
                blocks.append(self._cached_states(new))
        lengths = np.concatenate([block.lengths for block in blocks])
        ids = Ragged.from_lengths(FIRST_ID + np.arange(lengths.sum(), dtype=np.int32), lengths)
        table = jax.device_put(np.concatenate([block.values for block in blocks]))
        index, width = pd.Index(known), self.bert.length if self.bert.tuned_layers else 1
        return [(ids.take(index.get_indexer(titles)).padded(width), table) for titles in logs]

    def _cached_states(self, titles: list[str]) -> Ragged:
        if len(titles) < FEWEST_CACHED:
            return self._states(titles)

        def encode() -> pa.Table:
            note(f"encoding {len(titles):,} titles with the language model, once")
            states = self._states(titles)
            flat = Ragged(states.values.ravel(), states.offsets * self.bert.width)
            return pa.table({"states": flat.to_arrow()})

        used = (Titles, ModelFiles, Weights, Bert, TransformerLayer, SelfAttention, Dense)
        code = [Path(inspect.getfile(cls)) for cls in used]
        content = hashlib.sha256(repr(titles).encode()).hexdigest()
        table = cached(code, (self.files.fingerprint, self.bert, content), encode)
        flat = Ragged.from_arrow(table["states"].chunk(0))
        return Ragged(flat.values.reshape(-1, self.bert.width), flat.offsets // self.bert.width)

    def _states(self, titles: Sequence[str]) -> Ragged:
        """The frozen layers' output, in full fp32 and in shapes that depend on no other title."""
        bert, pieces, weights = self.bert, self._pieces(titles), Weights(self.files, self.bert)
        ids, places = np.unique(pieces.values, return_inverse=True)
        vectors, pieces = weights.pieces(ids), pieces.with_values(places)
        first, layers = jax.device_put(
            (weights.input(), list(weights.layers(range(bert.frozen_layers)).values()))
        )
        lengths = pieces.lengths if bert.tuned_layers else np.ones(len(titles), int)
        states = Ragged.from_lengths(np.empty((lengths.sum(), bert.width), np.float32), lengths)
        for rows, length in _chunks(pieces.lengths, bert.length):
            chunk = pieces.take(np.resize(rows, TITLES_PER_CHUNK))
            mask = chunk.mask(length)
            with jax.default_matmul_precision("highest"):
                steps = _input(bert, first, vectors[chunk.padded(length)])
                for layer in layers:
                    steps = _layer(bert, layer, steps, mask)
            found = np.asarray(steps)[mask] if bert.tuned_layers else _pool(bert, steps, mask)
            own = spans(states.offsets[rows], lengths[rows])
            states.values[own] = np.asarray(found)[: len(own)]
        return states


def _chunks(lengths: np.ndarray, limit: int) -> Iterator[tuple[np.ndarray, int]]:
    groups = LengthGroups.fit(lengths, range(LENGTH_STEP, limit, LENGTH_STEP), limit)
    for rows, length in zip(groups.members(), groups.lengths, strict=True):
        for start in range(0, len(rows), TITLES_PER_CHUNK):
            yield rows[start : start + TITLES_PER_CHUNK], length


@functools.partial(jax.jit, static_argnums=0)
def _input(bert: Bert, params: Any, vectors: Any) -> Any:
    return Positions(bert).apply({"params": params}, vectors)


@functools.partial(jax.jit, static_argnums=0)
def _layer(bert: Bert, params: Any, steps: Any, mask: Any) -> Any:
    return bert.layer().apply({"params": params}, steps, mask)


_pool = jax.jit(Bert.pool, static_argnums=0)
