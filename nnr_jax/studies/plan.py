"""From a study's config to its cells, and to the bundles of cells that train together."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.errors import InputError
from nnr_jax.models import RECIPES, family_of
from nnr_jax.models.hashing import is_custom
from nnr_jax.runs.config.checks import check
from nnr_jax.runs.config.config import asked_values, flatten, shown
from nnr_jax.runs.config.custom import with_parts_as_text
from nnr_jax.runs.config.loading import load_config
from nnr_jax.runs.config.resolving import resolve
from nnr_jax.runs.config.settings import Settings
from nnr_jax.runs.experiment import step_identity
from nnr_jax.studies.axes import AXES, axes_of, baseline_of, check_study

# Where a cell's temperature comes from.
SET, TUNED, BORROWED = "set", "tuned", "borrowed"
LONGEST_NAME = 120
# No result depends on these.
WITHOUT_EFFECT = ("compare.", "train.checkpoint_minutes")
# A cell's index along each axis, and then that of its variant.
Place = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class PlannedCell:
    """One configuration that a study is to train.

    Attributes:
        name: The name of its file.
        settings: Its resolved config.
        varied: Its values of the grid's keys, and its variant's overrides.
        temperature_source: `SET`, `TUNED` or `BORROWED`.
        temperatures: Those to try, if it is tuned.
        sweep_seeds: The seeds that they are tried on.
        variant: The name of its variant, if the study has any.
        rank: That variant's place in the user's order.
        label: What progress lines and callbacks call it.
    """

    name: str
    settings: Settings
    varied: dict[str, Any]
    temperature_source: str
    temperatures: tuple[float, ...]
    sweep_seeds: tuple[int, ...]
    variant: str = ""
    rank: int = 0
    label: str = ""

    @property
    def replicas(self) -> int:
        """How many trainings it takes."""
        return len(self.settings["seeds"]) + len(self.temperatures) * len(self.sweep_seeds)


def plan(study: ConfigDict) -> list[list[PlannedCell]]:
    """The study's cells, in bundles that share a compiled step. Every cell is checked here."""
    check_study(study)
    axes, variants = axes_of(study), list(study.variants.items()) or [("", {})]
    cells = {}
    for place in itertools.product(*(range(len(own)) for own in (*axes.values(), variants))):
        point = {key: axes[key][index] for key, index in zip(axes, place, strict=False)}
        name, overrides = variants[place[-1]]
        with _naming_variant(name):
            cell = _cell(study, point | dict(flatten(overrides)))
        cells[place] = dataclasses.replace(cell, variant=name, rank=place[-1])
    identities = {place: _identity(cell) for place, cell in cells.items()}
    for axis, key in enumerate(axes):
        if key not in AXES and len(axes[key]) > 1 and not _makes_a_difference(axis, identities):
            raise InputError(
                f"grid.{key} changes nothing in any of the study's models; take it out"
            )
    bundles: dict[str, list[PlannedCell]] = {}
    for cell in _distinct(cells, identities, baseline_of(study)):
        bundles.setdefault(step_identity(cell.settings), []).append(cell)
    return list(bundles.values())


def news_family(settings: Settings) -> str:
    """The first model with this news encoder, or the custom encoder's name and hash."""
    chosen = settings["news.encoder"]
    return chosen if is_custom(chosen) else family_of(chosen)


def _distinct(
    cells: Mapping[Place, PlannedCell], identities: Mapping[Place, str], baseline: str | None
) -> list[PlannedCell]:
    """The labelled cells. Of those that would train the same, the baseline's or the first stays."""
    kept: dict[str, PlannedCell] = {}
    for place in sorted(cells, key=lambda place: cells[place].variant != baseline):
        kept.setdefault(identities[place], cells[place])
    sizes = collections.Counter(cell.variant for cell in kept.values())
    for place, cell in cells.items():
        if not sizes[cell.variant]:
            twin = kept[identities[place]].variant
            raise InputError(f"the variant {cell.variant!r} would train the same as {twin!r}")
    alone = {variant for variant, size in sizes.items() if variant and size == 1}
    return [
        dataclasses.replace(cell, label=cell.variant if cell.variant in alone else cell.name)
        for cell in kept.values()
    ]


@contextlib.contextmanager
def _naming_variant(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if name:
            raise InputError(f"the variant {name!r}: {error}") from None
        raise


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


def _makes_a_difference(axis: int, identities: Mapping[Place, str]) -> bool:
    """Whether any two cells that differ only along this axis would train differently."""
    return any(
        identity != identities[(*place[:axis], 0, *place[axis + 1 :])]
        for place, identity in identities.items()
    )
