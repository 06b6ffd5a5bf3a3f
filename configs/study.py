"""Every setting of a study. docs/studies.md explains them."""

from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder
from nnr_jax.configs import base

from nnr_jax.runs.config.config import Config

PAPER_MODELS = (
    "npa",
    "naml",
    "nrms",
    "lstur_ini",
    "lstur_con",
    "cennewsrec",
    "mins",
    "dkn",
    "caum",
)


def get_config() -> Config:
    config = Config()
    config.base = base.get_config()
    config.base.train.batch_size = placeholder(int)  # each model's own
    config.variants = {}  # each name with its overrides of `base`, in the order of the table
    config.baseline = placeholder(str)  # the first variant
    # The paper's grid. A study with variants has the base's one value of each, unless they are set.
    config.set_derived("models", PAPER_MODELS)
    config.set_derived("fusions", ("early", "late"))
    config.set_derived("objectives", ("ce", "scl"))
    config.temperatures = ()  # the authors' choice for each model
    config.tuned_objectives = ("scl", "mix")
    config.sweep_seeds = 1
    config.slices = FieldReference((), object)  # functions that label the test impressions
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
