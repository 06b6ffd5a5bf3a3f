"""From a study's config to its cells, and to the bundles of cells that train together."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.config.loading import flatten, is_study, load_config, shown
from nnr_jax.config.parts import label_parts
from nnr_jax.config.resolving import news_family, resolve
from nnr_jax.configs import base
from nnr_jax.custom.identity import Custom
from nnr_jax.errors import InputError, require_choice
from nnr_jax.models.recipes import RECIPES
from nnr_jax.objectives import OBJECTIVES

AXES = {"model": "models", "fusion": "fusions", "objective": "objectives"}
SET, TUNED, BORROWED = "set", "tuned", "borrowed"
LONGEST_NAME = 120


@dataclasses.dataclass(frozen=True)
class Cell:
    """`varied` holds its values of the grid's keys. A tuned cell has `temperatures` to try."""

    name: str
    config: ConfigDict
    varied: dict[str, Any]
    temperature_source: str
    temperatures: tuple[float, ...]
    sweep_seeds: tuple[int, ...]

    @property
    def replicas(self) -> int:
        return len(self.config.seeds) + len(self.temperatures) * len(self.sweep_seeds)

    def at(self, temperature: float, **changes: Any) -> ConfigDict:
        return load_config(self.config, {"temperature": temperature, **changes})


def plan(study: ConfigDict) -> list[list[Cell]]:
    """Every cell's config is checked here, before any work."""
    _check(study)
    cells: dict[str, Cell] = {}
    for settings in _combinations(study):
        cell = _cell(study, settings)
        cells.setdefault(_identity(cell), cell)
    bundles: dict[str, list[Cell]] = {}
    for cell in cells.values():
        bundles.setdefault(_shared_step(cell.config), []).append(cell)
    return list(bundles.values())


def _check(study: ConfigDict) -> None:
    if not is_study(study):
        raise InputError("this is a run's config; use `nnr-jax train`, or a study's such as table2")
    defaults = base.get_config()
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


def _combinations(study: ConfigDict) -> Iterator[dict[str, Any]]:
    axes = {key: values for key, values in flatten(study.grid) if values}
    axes |= {key: study[axis] for key, axis in AXES.items()}
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def _cell(study: ConfigDict, settings: Mapping[str, Any]) -> Cell:
    given = load_config(study.base, settings)
    if given.fusion == "late":
        given.user.update(base.get_config().user.to_dict())
        given.model = given.news.encoder if given.news.encoder in list(RECIPES) else given.model
    config, source, temperatures = resolve(given), SET, ()
    if given.objective in (study.tuned_objectives or ()) and "temperature" not in settings:
        tried = (load_config(config, {"temperature": it}) for it in study.temperatures or ())
        temperatures = tuple(sorted({resolve(it).temperature for it in tried}))
        authors = RECIPES[config.model].scl_temperatures
        if len(temperatures) == 1:
            config.temperature, temperatures = temperatures[0], ()
        elif temperatures:
            source = TUNED
        elif given.temperature is None and given.objective == "scl" and authors:
            is_large = config.data.dataset == "mind-large"
            config.temperature, source = authors[is_large], BORROWED
    label_parts(given)
    unused = ("user.",) if given.fusion == "late" else ()
    varied = {key: given[key] for key in settings if key not in AXES and not key.startswith(unused)}
    # A value that the base has too is left out, so that a new axis keeps the cells there are.
    changed = [f"{key}={shown(v)}" for key, v in varied.items() if given[key] != study.base[key]]
    name = _folder_name([config.model, config.fusion, config.objective, *changed])
    return Cell(name, config, varied, source, temperatures, config.seeds[: study.sweep_seeds])


def _folder_name(words: Sequence[str]) -> str:
    whole = "-".join(words)
    safe = re.sub(r"[^A-Za-z0-9_.=-]+", "_", whole)[:LONGEST_NAME]
    return safe if safe == whole else f"{safe}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def _identity(cell: Cell) -> str:
    """Equal for cells that would train the same, such as the two LSTURs under late fusion."""
    settings = dict(flatten(cell.config))
    if cell.config.fusion == "late":
        settings = {key: value for key, value in settings.items() if not key.startswith("user.")}
        settings["model"] = settings["news.encoder"] = news_family(cell.config)
    return repr((settings, cell.temperatures))


def _shared_step(config: ConfigDict) -> str:
    settings = dict(flatten(config)) | {"temperature": None, "train.learning_rate": None}
    if not isinstance(config.objective, Custom):
        settings["objective"] = None
    return repr(settings)
