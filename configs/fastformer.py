"""Fastformer at the study's settings.

nnr-jax train --config=fastformer --config.data.train=DIR --config.data.test=DIR
"""

from ml_collections import ConfigDict
from nnr_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "fastformer"
    return config
