"""From the arrays of a safetensors file to the parameters of `bert.py`."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from nnr_jax.errors import InputError
from nnr_jax.models.language.bert import Bert
from nnr_jax.models.language.files import WEIGHTS, ModelFiles

# Checkpoints with a task's head put the model under its name. Early ones say gamma and beta.
_PREFIX = re.compile(r"^(bert|roberta)\.")
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}


class Weights:
    """A language model's arrays. Each is read when it is asked for, as fp32."""

    def __init__(self, files: ModelFiles, bert: Bert) -> None:
        import safetensors

        self._path, self._bert, self._start = files.folder / WEIGHTS, bert, files.first_position
        try:
            self._file: Any = safetensors.safe_open(self._path, "np")
        except safetensors.SafetensorError as error:
            raise InputError(f"{self._path} is damaged ({error}); get it again") from None
        stored = self._file.keys()
        self._names = {_plain(name): name for name in stored}

    def pieces(self, ids: np.ndarray) -> np.ndarray:
        """The vectors of these word pieces."""
        table = self._array("embeddings.word_embeddings.weight", None, self._bert.width)
        if len(ids) and ids.max() >= len(table):
            raise InputError(f"{self._path} has fewer word pieces than the tokenizer beside it")
        return table[ids]

    def input(self) -> dict[str, Any]:
        """The parameters of `Positions`."""
        positions, segments = (
            self._array(f"embeddings.{kind}_embeddings.weight", None, self._bert.width)
            for kind in ("position", "token_type")
        )
        return {
            "positions": positions[self._start : self._start + self._bert.length],
            "segment": segments[0],
            "norm": self._norm("embeddings"),
        }

    def layers(self, numbers: Iterable[int]) -> dict[str, Any]:
        return {f"layer_{number}": self._layer(f"encoder.layer.{number}") for number in numbers}

    def tuned(self) -> dict[str, Any]:
        """The parameters of `TunedLayers`."""
        bert = self._bert
        layers = self.layers(range(bert.frozen_layers, bert.layers))
        return layers | ({"input": self.input()} if bert.tuned_layers is None else {})

    def _layer(self, name: str) -> dict[str, Any]:
        width, inner = self._bert.width, self._bert.inner_width
        attention = {
            part: self._dense(f"{name}.attention.self.{part}", width, width)
            for part in ("query", "key", "value")
        }
        del attention["key"]["bias"]  # It cancels in the softmax.
        attention["output"] = self._dense(f"{name}.attention.output.dense", width, width)
        return {
            "attention": attention,
            "attention_norm": self._norm(f"{name}.attention.output"),
            "inner": self._dense(f"{name}.intermediate.dense", width, inner),
            "output": self._dense(f"{name}.output.dense", inner, width),
            "output_norm": self._norm(f"{name}.output"),
        }

    def _dense(self, name: str, inputs: int, outputs: int) -> dict[str, np.ndarray]:
        kernel = self._array(f"{name}.weight", outputs, inputs).T
        return {"kernel": kernel, "bias": self._array(f"{name}.bias", outputs)}

    def _norm(self, name: str) -> dict[str, np.ndarray]:
        scale, bias = (
            self._array(f"{name}.LayerNorm.{kind}", self._bert.width) for kind in ("weight", "bias")
        )
        return {"scale": scale, "bias": bias}

    def _array(self, name: str, *shape: int | None) -> np.ndarray:
        if name not in self._names:
            raise InputError(f"{self._path} has no {name}")
        array = self._file.get_tensor(self._names[name])
        if array.shape != (shape[0] or len(array), *shape[1:]):
            raise InputError(f"{self._path}: {name} does not have the size that config.json gives")
        return array.astype(np.float32, copy=False)


def _plain(name: str) -> str:
    module, _, kind = _PREFIX.sub("", name).rpartition(".")
    return f"{module}.{_OLD_NAMES.get(kind, kind)}"
