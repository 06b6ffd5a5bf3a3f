"""The dtypes to compute in. Parameters, optimiser state, softmax and loss are always fp32."""

import jax
import jax.numpy as jnp

DTYPES = {"fp32": jnp.float32, "bf16": jnp.bfloat16, "fp16": jnp.float16}
FIRST_NVIDIA_WITH_BF16 = 8.0


def best_precision() -> str:
    """What `precision=auto` means on this device."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return "fp32"
    # NVIDIA's capability is a number such as "7.5", AMD's a name such as "gfx90a". A TPU has none.
    capability = str(getattr(device, "compute_capability", ""))
    is_old = capability[:1].isdigit() and float(capability) < FIRST_NVIDIA_WITH_BF16
    return "fp16" if is_old else "bf16"
