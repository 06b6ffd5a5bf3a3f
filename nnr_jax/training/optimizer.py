"""The optimiser. Its learning rate is each replica's own."""

import dataclasses
from typing import Any

import jax
import optax
from jax.typing import ArrayLike

from nnr_jax.models.hashing import CustomPart
from nnr_jax.models.signal_head import HEAD

OPTIMIZERS = ("adam", "adamw")
SCHEDULES = ("constant", "cosine", "linear")


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """An optimiser's settings. Unlike optax's closures, equal ones share a compiled step.

    With a `head_learning_rate`, the head that adds the signals learns at that rate.
    """

    name: str = "adam"
    weight_decay: float = 0.01
    clip_norm: float | None = None
    schedule: str = "constant"
    warmup_steps: int = 0
    total_steps: int = 0
    head_learning_rate: float | None = None

    @property
    def has_own_rate(self) -> bool:
        """Whether a user gave a finished optimiser, rather than the function that makes one."""
        return isinstance(getattr(self.name, "part", None), optax.GradientTransformation)

    def build(self, learning_rate: ArrayLike) -> optax.GradientTransformationExtraArgs:
        """The optax optimiser for one replica's learning rate."""
        inner = self._at_rate(learning_rate)
        if self.head_learning_rate and not self.has_own_rate:
            inner = optax.partition(
                {"parts": inner, HEAD: self._at_rate(self.head_learning_rate)},
                lambda params: {name: HEAD if name == HEAD else "parts" for name in params},
            )
        if self.clip_norm:
            return optax.chain(optax.clip_by_global_norm(self.clip_norm), inner)
        return inner

    def _at_rate(self, learning_rate: ArrayLike) -> optax.GradientTransformationExtraArgs:
        def rate(step: jax.Array) -> ArrayLike:
            return learning_rate * self.multiplier(step)

        if isinstance(self.name, CustomPart):
            given = self.name.part
            if not self.has_own_rate:
                # Some of optax's optimisers take no schedule.
                is_constant = self.schedule == "constant" and not self.warmup_steps
                given = given(learning_rate=learning_rate if is_constant else rate)
            return _with_storable_state(optax.with_extra_args_support(given))
        if self.name == "adamw":
            return optax.adamw(rate, weight_decay=self.weight_decay)
        return optax.adam(rate)

    def multiplier(self, step: jax.Array) -> jax.Array:
        """What the schedule multiplies the learning rate by."""
        decay_steps = max(self.total_steps - self.warmup_steps, 1)
        decay = {
            "constant": optax.constant_schedule(1.0),
            "cosine": optax.cosine_decay_schedule(1.0, decay_steps),
            "linear": optax.linear_schedule(1.0, 0.0, decay_steps),
        }[self.schedule]
        if not self.warmup_steps:
            return decay(step)
        warmup = optax.linear_schedule(1 / (self.warmup_steps + 1), 1.0, self.warmup_steps)
        return optax.join_schedules([warmup, decay], [self.warmup_steps])(step)


def _with_storable_state(inner: Any) -> optax.GradientTransformationExtraArgs:
    """Keeps any random key in the state as plain numbers, which a checkpoint can hold."""

    def is_key(leaf: Any) -> bool:
        return jax.dtypes.issubdtype(jax.dtypes.result_type(leaf), jax.dtypes.prng_key)

    def plain(state: Any) -> Any:
        return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)

    def update(gradients: Any, state: Any, params: Any, **extras: Any) -> tuple[Any, Any]:
        state = jax.tree.map(
            lambda like, leaf: jax.random.wrap_key_data(leaf) if is_key(like) else leaf,
            jax.eval_shape(inner.init, params),
            state,
        )
        updates, state = inner.update(gradients, state, params, **extras)
        return updates, plain(state)

    return optax.GradientTransformationExtraArgs(lambda params: plain(inner.init(params)), update)
