"""A frozen MiniLM with a linear head and late fusion. It needs the extra `language`.

nnr-jax train --config=minilm --config.data.train=DIR --config.data.test=DIR

Epoch 0 is the untrained model, which ranks by the mean cosine to the clicks.
"""

from ml_collections import ConfigDict
from nnr_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.fusion = "late"
    config.language_model.name = "sentence-transformers/all-MiniLM-L6-v2"
    config.news.width = 384
    config.data.word_vectors = None
    # Chosen on the validation day of a small sample of MIND; see docs/results.md.
    config.temperature = 0.125
    config.train.update(epochs=8, batch_size=64, learning_rate=1e-5, validate_untrained=True)
    return config
