"""What a run was made from: its model, its word vectors, and the impressions that it has seen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnr_jax.data.data import AUTO
from nnr_jax.data.download import GLOVE
from nnr_jax.data.overlap import SEEN_SPLITS, SeenLog
from nnr_jax.data.signals.spec import describe_protocol
from nnr_jax.evaluation.results import NO_VECTORS
from nnr_jax.files import reading, replacing
from nnr_jax.models.hashing import is_custom, name_of
from nnr_jax.runs.config.custom import MODULES
from nnr_jax.runs.config.language import NAME
from nnr_jax.runs.config.settings import Settings


def describe_model(settings: Settings) -> str:
    """The model and its fusion, with any part that is not the model's own."""
    model, used = settings["model"], settings.in_effect
    others = {key: used[key] for key in MODULES if used.get(key, model) != model}
    parts = ", ".join(
        f"{key}={name_of(part) if is_custom(part) else part}" for key, part in others.items()
    )
    reader = f" over {settings[NAME]}" if settings[NAME] else ""
    return f"{model}{f' ({parts})' if parts else ''}{reader}, {settings['fusion']} fusion"


def describe_signals(settings: Settings) -> str:
    """The protocol under which a run is trained and scored."""
    return describe_protocol(settings["signals"], settings["signals_delay"])


def describe_word_vectors(settings: Settings, fingerprints: Mapping[str, Any]) -> str:
    """Which pretrained vectors and which language model read the text."""
    sources = [f"the language model {Path(settings[NAME]).name}"] if settings[NAME] else []
    named, fingerprint = settings["data.word_vectors"], fingerprints.get("word_vectors")
    if "data.fold_case" in settings.unused:  # That is, no words are read.
        return sources[0] if sources else "none (the model reads no words)"
    if not fingerprint:
        return " and ".join([*sources, NO_VECTORS])
    if named == AUTO:
        named = (
            "the synthetic data's own" if settings["data.synthetic"] else GLOVE.path("word_vectors")
        )
    return " and ".join([*sources, f"{Path(named).name} (SHA-256 {fingerprint[:8]})"])


def provenance_of_format_1(settings: Settings, fingerprints: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that results of format 1 lack, as far as the files' hashes can tell."""
    is_same = "valid" in fingerprints and fingerprints["valid"] == fingerprints.get("test")
    return {
        "word_vectors": describe_word_vectors(settings, fingerprints),
        "overlaps": ["the test impressions are also the validation impressions"] if is_same else [],
    }


def save_seen(path: Path, seen: Mapping[str, SeenLog]) -> None:
    """Stores a hash of each training and validation impression, for `evaluate` to look for."""
    if path.exists():
        return
    arrays: dict = {
        f"{split}.{name}": value for split, log in seen.items() for name, value in vars(log).items()
    }
    with replacing(path) as draft:
        np.savez(draft, **arrays)


def load_seen(path: Path) -> dict[str, SeenLog]:
    """What `save_seen` stored. A workdir of format 1 has nothing."""
    if not path.exists():
        return {}
    with reading(path), np.load(path, allow_pickle=False) as stored:
        return {
            split: SeenLog(*(stored[f"{split}.{name}"][()] for name in ("keys", "first", "last")))
            for split in SEEN_SPLITS
        }
