"""DKN at the paper's settings.

nnr-jax train --config=dkn --config.data.train=DIR --config.data.test=DIR
"""

from ml_collections import ConfigDict
from nnr_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "dkn"
    config.train.batch_size = 256
    return config
