"""A narrow NAML with late fusion, and signals. It needs no download, and suits any language.

nnr-jax train --config=timely --config.data.train=DIR --config.data.test=DIR

Its `signals=exposure` works on any log. Where every log has labels, add --config.signals=feedback.
"""

from ml_collections import ConfigDict
from nnr_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "naml"
    config.fusion = "late"
    config.signals = "exposure"
    config.data.word_vectors = None
    # Chosen on the validation day of a sample of EB-NeRD; see docs/signals.md.
    config.news.update(width=32, query_width=16, category_width=16)
    config.train.update(epochs=8, batch_size=128, learning_rate=1e-3)
    config.batching.update(title_groups=(), history_groups=())
    return config
