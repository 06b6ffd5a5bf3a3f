"""Every setting of a study. docs/studies.md explains them."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder
from nnr_jax.configs import base

from nnr_jax.runs.config.config import Config


def get_config() -> Config:
    config = Config()
    config.base = base.get_config()
    config.base.train.batch_size = placeholder(int)  # each model's own
    config.models = ("npa", "naml", "nrms", "lstur_ini", "lstur_con")
    config.models += ("cennewsrec", "mins", "dkn", "caum")
    config.fusions = ("early", "late")
    config.objectives = ("ce", "scl")
    config.temperatures = ()  # the authors' choice for each model
    config.tuned_objectives = ("scl", "mix")
    config.sweep_seeds = 1
    config.grid = _axes(base.get_config())
    return config


def _axes(settings: ConfigDict) -> ConfigDict:
    """The same keys, each of which can take a tuple of values."""
    return ConfigDict(
        {
            key: _axes(value) if isinstance(value, ConfigDict) else placeholder(tuple)
            for key, value in settings.items()
        }
    )
