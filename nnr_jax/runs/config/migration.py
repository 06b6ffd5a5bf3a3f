"""Reads the settings of any release's workdir."""

from collections.abc import Mapping
from typing import Any

from nnr_jax.models.hashing import is_custom
from nnr_jax.models.language.bert import Bert
from nnr_jax.runs.config.custom import MODULES
from nnr_jax.runs.config.language import FINGERPRINT, NAME, POOLING, TUNED_LAYERS
from nnr_jax.runs.config.parts import build_parts, open_fields, sized_part
from nnr_jax.runs.config.resolving import run_defaults, unused_keys
from nnr_jax.runs.config.settings import Settings

# What every run of format 1 did, before there was a setting for it.
FORMAT_1 = {"data.holdout": "calendar_day", "data.split_unspaced": False, "data.fold_case": False}
# Which settings an encoder uses depends on whether it has a language model, and not on which.
ANY_BERT = Bert(1, 1, 1, 1, 0.0, 0.0, 0.0, 1, 0, "mean")


def stored_settings(stored: Mapping[str, Any]) -> Settings:
    """The settings in a `config.json`, or in a study's file for a cell."""
    if missing := {"model", "seeds", "data", "train"} - stored.keys():
        raise KeyError(min(missing))
    return Settings.from_json(stored) if "derived" in stored else _from_format_1(stored)


def _from_format_1(stored: Mapping[str, Any]) -> Settings:
    """Format 1 does not say what was asked for, so a value at its default counts as derived."""
    values = {**Settings.from_json({**stored, "derived": (), "unused": ()}).values, **FORMAT_1}
    sizes = _default_sizes(values)
    values |= {key: size for key, size in sizes.items() if values[key] is None}
    defaults = run_defaults(values) | sizes | {TUNED_LAYERS: 0, POOLING: "mean"}
    derived = {key for key in defaults if values[key] == defaults[key] is not None} | {
        FINGERPRINT,
        *FORMAT_1,
    }

    # A custom part is not at hand, so the model's own stands in for it.
    custom = [key for key in MODULES if is_custom(values[key])]
    shipped = values | dict.fromkeys(custom, values["model"]) | {"user.scorer": None}
    parts = build_parts(shipped, ANY_BERT if values[NAME] else None)
    if not getattr(parts.news, "has_dropout_in_views", True):  # The rate had no effect there.
        values["news.dropout"] = 0.0
        derived.add("news.dropout")
    unused = unused_keys(shipped, parts)
    if custom:  # It may have used any part of the data.
        unused = {key for key in unused if not key.startswith(("data.", "news.", "train.user_"))}
    return Settings(values, frozenset(derived), frozenset(unused))


def _default_sizes(values: Mapping[str, Any]) -> dict[str, Any]:
    """What the chosen encoders' keys in `news` and `user` are, if a config leaves them open."""
    is_size = {key: key.startswith(("news.", "user.")) and key not in MODULES for key in values}
    unset = {key: None if is_size[key] else value for key, value in values.items()}
    return {
        f"{section}.{name}": getattr(sized_part(f"{section}.encoder", unset), name)
        for section in ("news", "user")
        for name in open_fields(f"{section}.encoder", unset)
    }
