"""Neural news recommendation in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnr_jax.config.loading import load_config as load_config
    from nnr_jax.errors import InputError as InputError
    from nnr_jax.run import train as train
    from nnr_jax.trained import evaluate as evaluate
    from nnr_jax.trained import predict as predict

# Imported on first use, so that the command starts without waiting for JAX.
_HOMES = {
    "InputError": "errors",
    "evaluate": "trained",
    "load_config": "config.loading",
    "predict": "trained",
    "train": "run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nnr_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nnr_jax.{_HOMES[name]}"), name)
