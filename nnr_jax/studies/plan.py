"""From a study's config to its cells, and to the bundles of cells that train together."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.errors import InputError, require_choice
from nnr_jax.models import RECIPES, family_of
from nnr_jax.models.hashing import is_custom
from nnr_jax.objectives import OBJECTIVES
from nnr_jax.runs.config.checks import check
from nnr_jax.runs.config.config import asked_values, flatten, shown
from nnr_jax.runs.config.custom import with_parts_as_text
from nnr_jax.runs.config.loading import default_values, is_study, load_config
from nnr_jax.runs.config.resolving import resolve
from nnr_jax.runs.config.settings import Settings
from nnr_jax.runs.experiment import step_identity

AXES = {"model": "models", "fusion": "fusions", "objective": "objectives"}
# Where a cell's temperature comes from.
SET, TUNED, BORROWED = "set", "tuned", "borrowed"
LONGEST_NAME = 120
# No result depends on these.
WITHOUT_EFFECT = ("compare.", "train.checkpoint_minutes")


@dataclasses.dataclass(frozen=True)
class PlannedCell:
    """One configuration that a study is to train.

    Attributes:
        name: The name of its file.
        settings: Its resolved config.
        varied: Its values of the grid's keys.
        temperature_source: `SET`, `TUNED` or `BORROWED`.
        temperatures: Those to try, if it is tuned.
        sweep_seeds: The seeds that they are tried on.
    """

    name: str
    settings: Settings
    varied: dict[str, Any]
    temperature_source: str
    temperatures: tuple[float, ...]
    sweep_seeds: tuple[int, ...]

    @property
    def replicas(self) -> int:
        """How many trainings it takes."""
        return len(self.settings["seeds"]) + len(self.temperatures) * len(self.sweep_seeds)


def plan(study: ConfigDict) -> list[list[PlannedCell]]:
    """The study's cells, in bundles that share a compiled step. Every cell is checked here."""
    _check(study)
    axes = {key: values for key, values in flatten(study.grid) if values}
    axes |= {key: study[axis] for key, axis in AXES.items()}
    places = itertools.product(*(range(len(values)) for values in axes.values()))
    cells = {
        place: _cell(study, {key: axes[key][index] for key, index in zip(axes, place, strict=True)})
        for place in places
    }
    identities = {place: _identity(cell) for place, cell in cells.items()}
    for axis, key in enumerate(axes):
        if key not in AXES and len(axes[key]) > 1 and not _makes_a_difference(axis, identities):
            raise InputError(
                f"grid.{key} changes nothing in any of the study's models; take it out"
            )
    distinct: dict[str, PlannedCell] = {}
    for place, cell in cells.items():
        distinct.setdefault(identities[place], cell)
    bundles: dict[str, list[PlannedCell]] = {}
    for cell in distinct.values():
        bundles.setdefault(step_identity(cell.settings), []).append(cell)
    return list(bundles.values())


def news_family(settings: Settings) -> str:
    """The first model with this news encoder, or the custom encoder's name and hash."""
    chosen = settings["news.encoder"]
    return chosen if is_custom(chosen) else family_of(chosen)


def _check(study: ConfigDict) -> None:
    if not is_study(study):
        raise InputError("this is a run's config; use `nnr-jax train`, or a study's such as table2")
    defaults = default_values({})
    for key, axis in AXES.items():
        if study.base[key] != defaults[key] or study.grid[key]:
            raise InputError(f"a study's {key} is chosen by its `{axis}`, not in base or grid")
        if not study[axis]:
            raise InputError(f"{axis} cannot be empty")
    if study.grid.seeds:
        raise InputError("a study's seeds are chosen by base.seeds, not in grid")
    for objective in study.tuned_objectives or ():
        if isinstance(objective, str):
            require_choice("tuned_objectives", objective, OBJECTIVES)
    if not 0 < (study.sweep_seeds or 0) <= len(study.base.seeds or (0,)):
        raise InputError("sweep_seeds must be from 1 to the number of base.seeds")


def _cell(study: ConfigDict, point: Mapping[str, Any]) -> PlannedCell:
    """The cell at one point of the grid."""
    config = load_config(study.base, point)
    asked, base = with_parts_as_text(asked_values(config)), asked_values(study.base)
    if config.fusion == "late":
        config.user.encoder = None
        config.model = asked["news.encoder"] if asked["news.encoder"] in RECIPES else config.model
    settings, source, temperatures = _temperatures(study, config, is_fixed="temperature" in point)

    # A shipped part in the grid stands for its name and for the settings that it was given.
    unvaried = with_parts_as_text(base)
    keys = [*point, *(key for key in asked if asked[key] != unvaried[key] and key not in point)]
    varied = {key: asked[key] for key in keys if key not in AXES}
    if config.fusion == "late":
        varied = {
            key: value
            for key, value in varied.items()
            if not key.startswith("user.") or key in settings.in_effect
        }
    # A value that the base has too is left out, so that a new axis keeps the cells there are.
    changed = {key: value for key, value in varied.items() if value != base[key]}
    if config.fusion == "late" and asked["user.scorer"]:
        changed["user.scorer"] = asked["user.scorer"]
    words = [settings[key] for key in AXES] + [
        f"{key}={shown(value)}" for key, value in changed.items()
    ]
    used = {key: value for key, value in varied.items() if key not in settings.unused}
    return PlannedCell(
        _file_name(words),
        settings,
        used,
        source,
        temperatures,
        settings["seeds"][: study.sweep_seeds],
    )


def _temperatures(
    study: ConfigDict, config: ConfigDict, *, is_fixed: bool
) -> tuple[Settings, str, tuple[float, ...]]:
    """A cell's settings, where its temperature comes from, and those that it tries."""
    settings = resolve(config)
    if is_fixed or config.objective not in (study.tuned_objectives or ()):
        return settings, SET, ()
    tried = sorted(
        {
            load_config(config, {"temperature": value}).temperature
            for value in study.temperatures or ()
        }
    )
    for temperature in tried:
        check({**settings.values, "temperature": temperature})
    if len(tried) == 1:
        return settings.changed({"temperature": tried[0]}), SET, ()
    if tried:
        return settings, TUNED, tuple(tried)
    authors = RECIPES[settings["model"]].scl_temperatures
    if "temperature" in settings.derived and settings["objective"] == "scl" and authors:
        small, large = authors
        borrowed = large if settings["data.dataset"] == "mind-large" else small
        return settings.changed({"temperature": borrowed}), BORROWED, ()
    return settings, SET, ()


def _file_name(words: Sequence[str]) -> str:
    whole = "-".join(words)
    safe = re.sub(r"[^A-Za-z0-9_.=-]+", "_", whole)[:LONGEST_NAME]
    return safe if safe == whole else f"{safe}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def _identity(cell: PlannedCell) -> str:
    """Text that is equal for cells that would train the same, as the two late LSTURs do."""
    values = {
        key: value
        for key, value in cell.settings.in_effect.items()
        if not key.startswith(WITHOUT_EFFECT)
    }
    if values["fusion"] == "late":
        values["model"] = values["news.encoder"] = news_family(cell.settings)
    return repr((values, cell.temperatures))


def _makes_a_difference(axis: int, identities: Mapping[tuple[int, ...], str]) -> bool:
    """Whether any two cells that differ only along this axis would train differently."""
    return any(
        identity != identities[(*place[:axis], 0, *place[axis + 1 :])]
        for place, identity in identities.items()
    )
