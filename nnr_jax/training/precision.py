"""The dtypes to compute in, and fp16's loss scale.

Parameters, optimiser state, softmax and loss are always fp32.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax.training.dynamic_scale import DynamicScale
from jax import Array

DTYPES = {"fp32": jnp.float32, "bf16": jnp.bfloat16, "fp16": jnp.float16}
FIRST_NVIDIA_WITH_BF16 = 8.0
INITIAL_LOSS_SCALE = 2.0**13


def best_precision() -> str:
    """What `precision=auto` means on this device."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return "fp32"
    # NVIDIA's capability is a number such as "7.5", AMD's a name such as "gfx90a". A TPU has none.
    capability = str(getattr(device, "compute_capability", ""))
    is_old = capability[:1].isdigit() and float(capability) < FIRST_NVIDIA_WITH_BF16
    return "fp16" if is_old else "bf16"


@jax.jit
def all_finite(tree: Any) -> Array:
    """Whether no array holds a NaN or an infinity."""
    return jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves(tree)]).all()


@jax.custom_vjp
def scale_gradient(tree: Any, scale: Any) -> Any:
    """The arrays as they are, with their gradients scaled. optax's takes no traced scale."""
    return tree


scale_gradient.defvjp(
    lambda tree, scale: (tree, scale),
    lambda scale, gradients: (jax.tree.map(lambda array: array * scale, gradients), None),
)


def first_loss_scale() -> DynamicScale:
    # Arrays, as a step returns them: Python numbers would make it compile twice.
    start: dict = {"fin_steps": jnp.int32(0), "scale": jnp.float32(INITIAL_LOSS_SCALE)}
    return DynamicScale(**start)


def next_loss_scale(last: DynamicScale, finite: Array) -> DynamicScale:
    """The scale falls after an overflow, and grows after a long time without one."""
    grows = last.fin_steps == last.growth_interval
    factor = jnp.where(finite, jnp.where(grows, last.growth_factor, 1), last.backoff_factor)
    limits = jnp.finfo(jnp.float32)
    return last.replace(
        fin_steps=jnp.where(grows | ~finite, 0, last.fin_steps + 1),
        scale=jnp.clip(last.scale * factor, limits.tiny, 1 / limits.tiny),
    )
