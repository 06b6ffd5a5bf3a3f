"""Sorts runs into cells. Runs that differ in their seeds alone are one cell."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nnr_jax.config.loading import PARTS, flatten, shown
from nnr_jax.custom.identity import is_label, name_of
from nnr_jax.data.split import Note
from nnr_jax.models.recipes import RECIPES, family_of
from nnr_jax.reporting.cells import Cell, Settings
from nnr_jax.reporting.finding import Found
from nnr_jax.storage.claim import SOURCES
from nnr_jax.studies.planning import AXES, SET

# These change a result by rounding or by chance alone.
INCIDENTAL: tuple[str, ...] = (
    "seeds",
    "metrics",
    "top_k",
    "train.seeds_at_once",
    "train.checkpoint_minutes",
    *SOURCES,
)
INCIDENTAL += ("language_model.fingerprint",)
LANGUAGE_MODEL = "language_model.name"


def into_cells(runs: Sequence[Found], note: Note) -> list[Cell]:
    settings = [_settings(run) for run in runs]
    keys = _telling_keys(runs, settings)
    _note_other_differences(settings, keys, note)
    labels = {value for it in settings for value in it.values() if is_label(value)}
    cells: dict[tuple, Cell] = {}
    for run, own in zip(runs, settings, strict=True):
        variant = {key: own[key] for key in keys if key in own}
        alike = {it.get("temperature") for it in settings if _axes(it) == _axes(own)}
        if len(alike) == 1:
            variant.pop("temperature", None)
        name = ", ".join(
            f"{key}={_short(value, labels)}"
            for key, value in variant.items()
            if value != own["model"]
        )
        key = (*_axes(own), *variant.items())
        cells.setdefault(key, Cell([], variant, name)).runs.append(run)
    return sorted(cells.values(), key=_order)


def _settings(run: Found) -> Settings:
    """Only those that played a part."""
    unused = ("batching.", "compare.", *(["user."] if run.config.fusion == "late" else []))
    settings = {
        key: shown(value)
        for key, value in [*flatten(run.config), *run.varied.items()]
        if value is not None and key not in INCIDENTAL and not key.startswith(unused)
    }
    if run.config.objective != "mix":
        del settings["scl_weight"]
    if run.temperature_source != SET:
        del settings["temperature"]
    if logs := {name: it for name, it in run.fingerprints.items() if name != "word_vectors"}:
        settings["data"] = hashlib.sha256(json.dumps(logs, sort_keys=True).encode()).hexdigest()[:6]
        settings["data.word_vectors"] = run.fingerprints.get("word_vectors", "none")[:6]
    # By its content, as the data is, and under the last part of its name.
    name, fingerprint = run.config.language_model.name, run.config.language_model.fingerprint
    settings[LANGUAGE_MODEL] = f"{Path(name).name}#{fingerprint[:12]}" if name else "none"
    return settings | {key: shown(it) for key, it in run.varied.items() if key in SOURCES}


def _axes(settings: Settings) -> tuple[str, ...]:
    return tuple(settings[key] for key in AXES)


def _telling_keys(runs: Sequence[Found], settings: Sequence[Settings]) -> list[str]:
    """A study's grid, custom parts, differing data, and whatever else tells runs apart."""
    keys = [key for run in runs for key in run.varied]
    keys += [
        key
        for it in settings
        for key in (*PARTS, LANGUAGE_MODEL)
        if key not in AXES and is_label(it.get(key))
    ]
    keys += ["data"] * (len({it["data"] for it in settings if "data" in it}) > 1)

    def kinds(by: Sequence[str]) -> int:
        return len({(*_axes(it), *map(it.get, by)) for it in settings})

    for key in dict.fromkeys([*PARTS, *(key for it in settings for key in it)]):
        if kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    return list(dict.fromkeys(keys))


def _note_other_differences(settings: Sequence[Settings], keys: Sequence[str], note: Note) -> None:
    table = pd.DataFrame(settings).drop(
        columns=[*keys, "fusion", "objective", "temperature"], errors="ignore"
    )
    differs = (table.groupby("model").nunique() > 1).any()
    for key in differs.index:
        # Sizes and the batch are each model's own.
        if not key.startswith(("news.", "user.", "train.batch_size")):
            differs[key] = table[key].nunique() > 1
    if differs.any():
        note(
            f"The runs also differ in {', '.join(differs.index[differs])}, which may confound them."
        )


def _short(value: str, labels: set[str]) -> str:
    is_alone = sum(name_of(label) == name_of(value) for label in labels) == 1
    return name_of(value) if value in labels and is_alone else value


def _order(cell: Cell) -> tuple:
    models = list(RECIPES)
    place = (models.index(family_of(cell.model)), cell.fusion, models.index(cell.model))
    return cell.variant.get("data", ""), *place, cell.variant_name, cell.objective
