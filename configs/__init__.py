"""The shipped configs: `base.py`, a few lines on top of it, and one for each model."""

import functools
import sys
import types

from ml_collections import ConfigDict
from nnr_jax.configs import base

from nnr_jax.models import RECIPES


def model_config(name: str) -> ConfigDict:
    """A shipped model at its paper's settings."""
    config = base.get_config()
    config.model = name
    config.set_derived("train.batch_size", RECIPES[name].batch_size)
    config.set_derived("signals", RECIPES[name].signals)
    return config


# Each model gets a module, so that `from nnr_jax.configs import naml` gives `naml.get_config`.
for _name, _recipe in RECIPES.items():
    _module = types.ModuleType(f"{__name__}.{_name}", f"{_recipe.title} at its paper's settings.")
    vars(_module)["get_config"] = functools.partial(model_config, _name)
    sys.modules[_module.__name__] = globals()[_name] = _module
