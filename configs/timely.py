"""Signals beside a small model of the user's categories. It needs no download, and reads no text.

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
    # Chosen on the first week of a sample of EB-NeRD, where titles were only learnt by heart. A log
    # of far more than its 20,000 impressions needs fewer epochs. See docs/results.md.
    config.news.update(views=("category", "subcategory"), width=16, query_width=16)
    config.news.category_width = 16
    config.head.learning_rate = 1e-2
    config.train.update(epochs=20, batch_size=128, learning_rate=3e-3, schedule="cosine")
    config.batching.update(title_groups=(), history_groups=())
    return config
