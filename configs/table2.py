"""The paper's Table 2: 17 rows, two objectives and five seeds, with tuned SCL temperatures.

nnr-jax study --config=table2          # MINDsmall
nnr-jax study --config=table2:large    # MINDlarge
nnr-jax study --config=table2:quick    # tiny models on the built-in data, in minutes on a CPU
"""

from ml_collections import ConfigDict
from nnr_jax.configs import study

from nnr_jax.errors import require_choice


def get_config(variant: str = "small") -> ConfigDict:
    require_choice("the variant of table2", variant, ("small", "large", "quick"))
    config = study.get_config()
    config.temperatures = tuple(hundredths / 100 for hundredths in range(8, 31, 2))
    run = config.base
    if variant == "large":
        run.data.dataset = "mind-large"
        run.train.update(epochs=10, user_updates="rows")
    if variant == "quick":
        config.temperatures = (0.1, 0.3)
        run.seeds = (0, 1)
        run.data.update(synthetic="demo", history_length=12, title_length=16, entities_length=3)
        run.news.update(width=16, heads=2, query_width=8, category_width=8, user_width=8)
        run.user.update(heads=2, query_width=8, user_width=8)
        run.train.update(epochs=2, batch_size=128, learning_rate=5e-3, seeds_at_once=2)
        run.batching.update(title_groups=(), history_groups=())
    return config
