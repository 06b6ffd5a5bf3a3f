"""LSTUR-con at the paper's settings.

nnr-jax train --config=lstur_con --config.data.train=DIR --config.data.test=DIR
"""

from ml_collections import ConfigDict
from nnr_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "lstur_con"
    return config
