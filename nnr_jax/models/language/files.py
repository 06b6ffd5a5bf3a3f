"""A language model's files: from a folder, or by name from the Hugging Face hub."""

import dataclasses
import functools
import hashlib
import importlib.util
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnr_jax import notes
from nnr_jax.data.location import fingerprint
from nnr_jax.errors import InputError, require_choice
from nnr_jax.files import read_json, reading, user_path
from nnr_jax.models.language.bert import POOLINGS, Bert

CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")
# Where a sentence-transformers model says how it pools, and its words for our ways to pool. The
# vector is normalised afterwards, so a mean scaled by the length's root is the same as a mean.
POOLING = "1_Pooling/config.json"
POOLING_MODES = {"cls": "first", "mean": "mean", "mean_sqrt_len": "mean", "max": "max"}
TYPES = ("bert", "roberta", "xlm-roberta")
ALL = "all"
# What other values of these settings would compute is not implemented.
REQUIRED = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """A language model's folder, and a hash of the files in it that decide its states."""

    folder: Path
    fingerprint: str

    @classmethod
    def find(cls, name: str) -> "ModelFiles":
        """The files in a folder, or of the hub's `owner/name` with an optional `@revision`."""
        if not all(map(importlib.util.find_spec, ("safetensors", "tokenizers"))):
            raise InputError(
                "a language model needs the extra `language`: safetensors and tokenizers"
            )
        folder = user_path(name)
        folder = folder.resolve() if folder.is_dir() else _downloaded(name)
        if missing := [file for file in FILES if not (folder / file).is_file()]:
            raise InputError(
                f"the language model {name} has no {' and no '.join(missing)}; transformers' "
                "save_pretrained, on the model and on its tokenizer, writes what is needed"
            )
        return cls(folder, _digest(folder))

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        settings = read_json(self.folder / CONFIG)
        require_choice(f"{self.folder / CONFIG}: model_type", settings.get("model_type"), TYPES)
        for key, value in REQUIRED.items():
            if settings.get(key) not in (value, None):
                raise InputError(f"{self.folder / CONFIG}: {key} must be {value!r}")
        return settings

    def pooling(self) -> str:
        """How the model itself pools a text's states, and the mean if it does not say."""
        if not (path := self.folder / POOLING).is_file():
            return "mean"
        with reading(path):
            settings = read_json(path)
            modes = settings.get("pooling_mode") or [
                key.removeprefix("pooling_mode_")
                for key, is_on in settings.items()
                if key.startswith("pooling_mode_") and is_on
            ]
        mode = modes if isinstance(modes, str) else " and ".join(modes)
        if (pooling := POOLING_MODES.get(re.sub("_tokens?$", "", mode))) is None:
            raise InputError(
                f"{path} asks for pooling by {mode or 'nothing'}, which is not implemented; set "
                f"language_model.pooling to one of: {', '.join(POOLINGS)}"
            )
        return pooling

    @property
    def first_position(self) -> int:
        """The row of the first position's vector. RoBERTa's start after its padding id."""
        return 0 if self.settings["model_type"] == "bert" else self.settings["pad_token_id"] + 1

    def bert(self, length: int, tuned_layers: int | str, pooling: str) -> Bert:
        """The model's sizes, for titles of this many word pieces."""
        settings = self.settings
        try:
            layers = settings["num_hidden_layers"]
            longest = settings["max_position_embeddings"] - self.first_position
            sizes = [
                settings[key] for key in ("hidden_size", "num_attention_heads", "intermediate_size")
            ]
        except KeyError as key:
            raise InputError(f"{self.folder / CONFIG} has no {key}") from None
        if not 3 <= length <= longest:
            raise InputError(
                f"data.title_length must be from 3 to {longest} for this language model"
            )
        if isinstance(tuned_layers, int) and tuned_layers > layers:
            raise InputError(
                f"language_model.tuned_layers cannot be {tuned_layers}: the model has {layers}; "
                f"{ALL!r} tunes its embeddings too"
            )
        width, heads, inner_width = sizes
        return Bert(
            width=width,
            heads=heads,
            inner_width=inner_width,
            layers=layers,
            epsilon=settings.get("layer_norm_eps", 1e-12),
            dropout=settings.get("hidden_dropout_prob", 0.1),
            attention_dropout=settings.get("attention_probs_dropout_prob", 0.1),
            length=length,
            tuned_layers=tuned_layers if isinstance(tuned_layers, int) else None,
            pooling=pooling,
        )

    def tokenize(self, texts: Sequence[str], length: int) -> list[list[int]]:
        """At most `length` piece ids for each text, the opening and the closing one included."""
        encoded = self._tokenizer.encode_batch(list(texts))
        return [text.ids[: min(len(text), length) - 1] + text.ids[-1:] for text in encoded]

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import tokenizers

        path = self.folder / TOKENIZER
        plain = read_json(path) | {"padding": None, "truncation": None}
        try:
            tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(plain))
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"{path} is not a tokenizer ({error})") from None
        # From version 1.0 on, only a compiled tokenizer encodes.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@functools.cache
def _downloaded(name: str) -> Path:
    from huggingface_hub import snapshot_download, utils

    repository, _, revision = name.partition("@")
    hides_bars = not notes.are_shown() and not utils.are_progress_bars_disabled()
    if hides_bars:
        utils.disable_progress_bars()
    try:
        return Path(
            snapshot_download(
                repository, revision=revision or None, allow_patterns=[*FILES, POOLING]
            )
        )
    except Exception as error:  # Its own errors, and those of whichever HTTP client it uses.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the language model {name!r} is not a folder, and the hub did not give it ({cause})"
        ) from error
    finally:
        if hides_bars:
            utils.enable_progress_bars()


def _digest(folder: Path) -> str:
    prints = [fingerprint(folder / file) for file in FILES]
    return hashlib.sha256(repr(prints).encode()).hexdigest()[:16]
