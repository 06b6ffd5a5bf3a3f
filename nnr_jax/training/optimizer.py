"""The optimiser, without its learning rate: that is each replica's own."""

import dataclasses

import jax
import optax

OPTIMIZERS = ("adam", "adamw")
SCHEDULES = ("constant", "cosine", "linear")


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Settings, not optax's closures, so that equal optimisers share a compiled step."""

    name: str = "adam"
    weight_decay: float = 0.01
    clip_norm: float | None = None
    schedule: str = "constant"
    warmup_steps: int = 0
    total_steps: int = 0

    def build(self) -> optax.GradientTransformation:
        """Gives the updates for a learning rate of 1."""
        adam = optax.adam(self.multiplier)
        if self.name == "adamw":
            adam = optax.adamw(self.multiplier, weight_decay=self.weight_decay)
        return (
            optax.chain(optax.clip_by_global_norm(self.clip_norm), adam) if self.clip_norm else adam
        )

    def multiplier(self, step: jax.Array) -> jax.Array:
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
