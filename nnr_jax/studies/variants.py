"""Sorts runs into cells. Runs that differ in their seeds alone are one cell."""

import collections
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nnr_jax.models.hashing import is_custom
from nnr_jax.runs.config.config import shown
from nnr_jax.runs.config.custom import MODULES
from nnr_jax.runs.config.loading import PARTS
from nnr_jax.runs.config.settings import FINGERPRINT_OF
from nnr_jax.runs.resuming import SOURCES
from nnr_jax.studies.axes import AXES
from nnr_jax.studies.cells import Cell, Variant
from nnr_jax.studies.collect import FoundRun
from nnr_jax.studies.labels import PROTOCOL_KEYS, label_cells
from nnr_jax.studies.plan import SET

# These change a result by rounding or by chance alone, or are compared by their content.
INCIDENTAL = (
    "seeds",
    "metrics",
    "top_k",
    "train.seeds_at_once",
    "train.checkpoint_minutes",
    *FINGERPRINT_OF.values(),
    *SOURCES,
)


def into_cells(runs: Sequence[FoundRun]) -> tuple[list[Cell], list[str]]:
    """The runs as cells, and the keys in which they differ without that telling cells apart."""
    settings = [_settings(run) for run in runs]
    keys = _telling_keys(runs, settings)
    # By data and split, so that a cell which has yet to finish is marked like its neighbours.
    overlaps: dict[tuple, dict[str, None]] = collections.defaultdict(dict)
    for run, own in zip(runs, settings, strict=True):
        overlaps[own.get("data"), own.get("data.holdout")] |= dict.fromkeys(
            run.results.overlaps if run.results else ()
        )
    cells: dict[tuple, Cell] = {}
    for run, own in zip(runs, settings, strict=True):
        variant = {key: own[key] for key in keys if key in own}
        if len({other.get("temperature") for other in settings if _axes(other) == _axes(own)}) == 1:
            variant.pop("temperature", None)
        empty = Cell([], variant, list(overlaps[own.get("data"), own.get("data.holdout")]))
        cells.setdefault((run.name, *_axes(own), *variant.items()), empty).runs.append(run)
    # A size that no run asked for follows from its parts, which tell the cells apart already.
    asked = {key for run in runs for key in run.settings.asked}
    others = [
        key
        for key in _other_differences(settings, keys)
        if key in asked or not key.startswith(("news.", "user."))
    ]
    return label_cells(list(cells.values())), others


def _settings(run: FoundRun) -> Variant:
    """The settings that played a part in a run, as text."""
    settings = {
        key: shown(value)
        for key, value in [*run.settings.in_effect.items(), *run.varied.items()]
        if value is not None
        and key not in INCIDENTAL
        and not key.startswith(("batching.", "compare."))
    }
    if run.temperature_source != SET:
        del settings["temperature"]
    if logs := {
        name: hashes for name, hashes in run.fingerprints.items() if name != "word_vectors"
    }:
        settings["data"] = hashlib.sha256(json.dumps(logs, sort_keys=True).encode()).hexdigest()[:6]
        settings["data.word_vectors"] = run.fingerprints.get("word_vectors", "none")[:6]
    for key, fingerprint in FINGERPRINT_OF.items():
        # By its content, as the data is, and under the last part of its name.
        path, content = run.settings[key], run.settings[fingerprint]
        settings[key] = f"{Path(path).name}#{content[:12]}" if path and content else "none"
    # Whatever a grid varies has rows of its own.
    return settings | {
        key: shown(value)
        for key, value in run.varied.items()
        if (key in SOURCES and key not in FINGERPRINT_OF) or key not in settings
    }


def _axes(settings: Variant) -> tuple[str, ...]:
    return tuple(settings[key] for key in AXES)


def _telling_keys(runs: Sequence[FoundRun], settings: Sequence[Variant]) -> list[str]:
    """A study's grid, parts that are not the model's, and whatever else tells runs apart."""
    keys = [key for run in runs for key in run.varied]
    for own in settings:
        keys += [
            key for key in (*PARTS, *FINGERPRINT_OF) if key not in AXES and is_custom(own.get(key))
        ]
        keys += [key for key in MODULES if own.get(key, own["model"]) != own["model"]]
        keys += ["user.scorer"] if "user.scorer" in own else []
    if len({own["data"] for own in settings if "data" in own}) > 1:
        keys.append("data")
    keys += [key for key in PROTOCOL_KEYS if len({own[key] for own in settings if key in own}) > 1]

    def kinds(by: Sequence[str]) -> int:
        return len({(*_axes(own), *map(own.get, by)) for own in settings})

    for key in dict.fromkeys([*PARTS, *(key for own in settings for key in own)]):
        if kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    return list(dict.fromkeys(keys))


def _other_differences(settings: Sequence[Variant], keys: Sequence[str]) -> list[str]:
    table = pd.DataFrame(settings).drop(
        columns=[*keys, "fusion", "objective", "temperature"], errors="ignore"
    )
    differs = (table.groupby("model").nunique() > 1).any()
    for key in differs.index:
        # Sizes and the batch are each model's own.
        if not key.startswith(("news.", "user.", "train.batch_size")):
            differs[key] = table[key].nunique() > 1
    return list(differs.index[differs])
