"""The axes and the variants of a study's config, and what they may be."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.errors import InputError, require_choice
from nnr_jax.objectives import OBJECTIVES
from nnr_jax.runs.config.config import derived_keys, flatten
from nnr_jax.runs.config.loading import default_values, is_study

AXES = {"model": "models", "fusion": "fusions", "objective": "objectives"}
SHARED_BY_VARIANTS = ("seeds", "compare.", "train.callbacks")


def axes_of(study: ConfigDict) -> dict[str, tuple]:
    """The values of each run setting that the study crosses: the grid's, and then the paper's."""
    axes = {key: values for key, values in flatten(study.grid) if values}
    for key, axis in AXES.items():
        axes[key] = (study.base[key],) if _follows_base(study, axis) else study[axis]
    return axes


def baseline_of(study: ConfigDict) -> str | None:
    """The variant that the others are compared with: the first, unless another is named."""
    return study.baseline or next(iter(study.variants), None)


def check_study(study: ConfigDict) -> None:
    """Raises an `InputError` that names the first of a study's own keys that is wrong."""
    if not is_study(study):
        raise InputError("this is a run's config; use `nnr-jax train`, or a study's such as table2")
    defaults = default_values({})
    for key, axis in AXES.items():
        is_ignored = study.base[key] != defaults[key] and not _follows_base(study, axis)
        if is_ignored or study.grid[key]:
            raise InputError(f"a study's {key} is chosen by its `{axis}`, not in base or grid")
        if not study[axis]:
            raise InputError(f"{axis} cannot be empty")
    for name, overrides in study.variants.items():
        _check_variant(name, overrides)
    if study.baseline and not study.variants:
        raise InputError("baseline names one of the study's `variants`, and it has none")
    if study.baseline:
        require_choice("baseline", study.baseline, study.variants)
    if study.grid.seeds:
        raise InputError("a study's seeds are chosen by base.seeds, not in grid")
    for objective in study.tuned_objectives or ():
        if isinstance(objective, str):
            require_choice("tuned_objectives", objective, OBJECTIVES)
    if not 0 < (study.sweep_seeds or 0) <= len(study.base.seeds or (0,)):
        raise InputError("sweep_seeds must be from 1 to the number of base.seeds")


def require_variant_name(name: object) -> None:
    if not (isinstance(name, str) and name.strip()):
        raise InputError(f"a variant's name must be text, not {name!r}")


def _follows_base(study: ConfigDict, axis: str) -> bool:
    """Variants are crossed only with the models, fusions and objectives that are set."""
    return bool(study.variants) and axis in derived_keys(study)


def _check_variant(name: str, overrides: Any) -> None:
    require_variant_name(name)
    if not isinstance(overrides, Mapping | ConfigDict):
        raise InputError(f"the variant {name!r} must be a dict of settings, not {overrides!r}")
    settings = dict(flatten(overrides))
    if shared := [key for key in settings if key.startswith(SHARED_BY_VARIANTS)]:
        raise InputError(f"the variant {name!r} cannot have its own {shared[0]}; set it in base")
    if settings.get("fusion") == "late" and settings.get("user.encoder") is not None:
        raise InputError(f"the variant {name!r} has late fusion, which uses no user.encoder")
