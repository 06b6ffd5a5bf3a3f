"""A small NRMS on the built-in synthetic data: three seeds in about a minute on two cores.

nnr-jax train --config=demo
"""

from ml_collections import ConfigDict
from nnr_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.seeds = (0, 1, 2)
    config.data.synthetic = "demo"
    config.news.update(width=32, heads=2, query_width=16, category_width=16)
    config.user.update(heads=2, query_width=16)
    config.train.update(epochs=3, batch_size=128, learning_rate=5e-3)
    # Fewer groups compile sooner, which counts for more than their padding in so short a run.
    config.batching.update(title_groups=(14,), history_groups=())
    return config
