"""What each setting may be."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.beyond_accuracy import BY_IMPRESSION, names
from nnr_jax.config.loading import flatten
from nnr_jax.configs import base
from nnr_jax.custom.identity import Custom, name_of
from nnr_jax.data.download import DATASETS
from nnr_jax.data.synthetic import SIZES
from nnr_jax.errors import InputError, require_choice
from nnr_jax.language.files import ALL
from nnr_jax.metrics import METRICS, PAIRED, TABLE_COLUMNS
from nnr_jax.models.bert import POOLINGS
from nnr_jax.models.build import FUSIONS
from nnr_jax.models.recipes import RECIPES
from nnr_jax.models.views import VIEWS
from nnr_jax.objectives import OBJECTIVES
from nnr_jax.training.optimizer import OPTIMIZERS, SCHEDULES, Optimizer
from nnr_jax.training.precision import DTYPES

# For a tuple, these hold for each of its items.
CHOICES: dict[str, Iterable[str]] = {
    "model": RECIPES,
    "fusion": FUSIONS,
    "objective": OBJECTIVES,
    "precision": ("auto", *DTYPES),
    "data.synthetic": SIZES,
    "data.dataset": DATASETS,
    "news.encoder": RECIPES,
    "news.views": VIEWS,
    "user.encoder": RECIPES,
    "train.optimizer": OPTIMIZERS,
    "train.schedule": SCHEDULES,
    "train.user_updates": ("dense", "rows"),
    "user.scorer": (),
    "language_model.pooling": POOLINGS,
}
Rule = tuple[str, Callable[[Any], bool]]
POSITIVE: Rule = ("above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE: Rule = ("0 or more", lambda value: 0 <= value < math.inf)
RATE: Rule = ("from 0 to 0.99", lambda value: 0 <= value <= 0.99)
LENGTHS: Rule = ("whole numbers above 0", lambda value: type(value) is int and value > 0)
# Any other number must be positive.
RULES: dict[str, Rule] = {
    "seeds": ("whole numbers from 0 to 4294967295", lambda n: type(n) is int and 0 <= n < 2**32),
    "data.train": ("paths", lambda value: isinstance(value, str)),
    "data.entity_confidence": RATE,
    "data.entity_count": NOT_NEGATIVE,
    "news.width": ("4 or more", lambda value: value >= 4),
    "news.dropout": RATE,
    "user.dropout": RATE,
    "news.topic_weight": NOT_NEGATIVE,
    "user.disagreement_weight": NOT_NEGATIVE,
    "scl_weight": ("from 0 to 1", lambda value: 0 <= value <= 1),
    "top_k": LENGTHS,
    "language_model.tuned_layers": (
        f"a whole number from 0, or {ALL!r}",
        lambda value: str(value).isdecimal() or value == ALL,
    ),
    "train.weight_decay": NOT_NEGATIVE,
    "train.warmup_steps": NOT_NEGATIVE,
    "train.checkpoint_minutes": NOT_NEGATIVE,
    "compare.margin": NOT_NEGATIVE,
    "compare.error_rate": ("between 0 and 1", lambda value: 0 < value < 1),
    "metrics": ("functions", lambda value: isinstance(value, Custom)),
    "batching.title_groups": LENGTHS,
    "batching.history_groups": LENGTHS,
}
MAY_BE_UNSET = ("data.word_vectors", "train.batch_size")
MAY_BE_EMPTY = ("metrics", "top_k", "batching.title_groups", "batching.history_groups")


def check(config: ConfigDict) -> None:
    defaults = dict(flatten(base.get_config()))
    for key, value in flatten(config):
        if value is None and defaults[key] is not None and key not in MAY_BE_UNSET:
            raise InputError(f"{key} cannot be None; its default is {defaults[key]!r}")
        is_zero_shot = (key, value) == ("train.epochs", 0) and config.train.validate_untrained
        if value is not None and not is_zero_shot:
            _check_value(key, value)
    if config.train.weight_decay and config.train.optimizer != "adamw":
        raise InputError("train.weight_decay needs train.optimizer=adamw")
    if isinstance(config.train.optimizer, Custom) and config.train.user_updates == "rows":
        raise InputError("train.user_updates=rows needs train.optimizer=adam or adamw")
    has_schedule = config.train.schedule != "constant" or config.train.warmup_steps
    if has_schedule and Optimizer(config.train.optimizer).has_own_rate:
        raise InputError("a schedule needs the optimiser's maker, as in optax.lion without ()")
    own = [name_of(metric) for metric in config.metrics]
    taken = {*METRICS, *TABLE_COLUMNS}
    if len(set(own) - taken) < len(own):
        raise InputError(f"metrics cannot be named {', '.join(own)}; each needs a new name")
    beyond, paired = names(config.top_k), names(config.top_k, BY_IMPRESSION)
    require_choice("train.select_by", config.train.select_by, (*METRICS, *own, *beyond))
    require_choice("compare.metric", config.compare.metric, (*PAIRED, *own, *paired))


def _check_value(key: str, value: Any) -> None:
    items = value if isinstance(value, tuple) else (value,)
    for item in items:
        if key in CHOICES and not isinstance(item, Custom):
            require_choice(key, item, CHOICES[key])
        elif key in RULES or not isinstance(item, str | bool):
            wanted, holds = RULES.get(key, POSITIVE)
            if not holds(item):
                raise InputError(f"{key} cannot be {value!r}; it must be {wanted}")
    if len(set(items)) < len(items):
        raise InputError(f"{key} cannot be {value!r}; it lists a value twice")
    if not items and key not in MAY_BE_EMPTY:
        raise InputError(f"{key} cannot be empty")
