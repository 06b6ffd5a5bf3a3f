"""Reads the settings of any release's workdir."""

import dataclasses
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
    values = dict(Settings.from_json({**stored, "derived": (), "unused": ()}).values)
    defaults = run_defaults(values) | {TUNED_LAYERS: 0, POOLING: "mean"}
    sizes = [key for key in values if key.startswith(("news.", "user.")) and key not in MODULES]
    unsized = values | dict.fromkeys(sizes)
    for key in [key for key in MODULES if values[key]]:
        part, section = sized_part(key, unsized), key.partition(".")[0]
        own = {f"{section}.{name}": getattr(part, name) for name in open_fields(key, unsized)}
        values |= {name: size for name, size in own.items() if values[name] is None}
        defaults |= own
    derived = {key for key in defaults if values[key] == defaults[key]} | {FINGERPRINT, *FORMAT_1}
    settings = Settings(values | FORMAT_1, frozenset(derived))

    # A custom part is not at hand, and counts as using what its model's own part would.
    shipped = values | {
        key: values["model"] for key in ("news.encoder", "user.encoder") if is_custom(values[key])
    }
    shipped["user.scorer"] = None
    parts = build_parts(shipped, ANY_BERT if values[NAME] else None)
    unused = unused_keys(shipped, parts)
    if any(is_custom(values[key]) for key in MODULES):
        unused &= {
            "scl_weight",
            *(key for key in values if key.startswith("user.") and values["fusion"] == "late"),
        }
    if not getattr(parts.news, "has_dropout_in_views", True):  # The rate had no effect there.
        settings = Settings(
            {**settings.values, "news.dropout": 0.0}, settings.derived | {"news.dropout"}
        )
    return dataclasses.replace(settings, unused=frozenset(unused))
