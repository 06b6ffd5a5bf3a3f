"""Several processes on one run. All take every step; the first decides and writes."""

import json
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from nnr_jax.errors import InputError

Value = TypeVar("Value")


def join(coordinator: str, process: tuple[int, int] | None) -> None:
    """With "auto", JAX takes the addresses from the cluster's scheduler."""
    if coordinator == "auto":
        jax.distributed.initialize()
    elif process is None:
        raise InputError("--coordinator=HOST:PORT needs --process=i/n")
    else:
        jax.distributed.initialize(
            coordinator,
            num_processes=process[1],
            process_id=process[0],
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )
    multihost_utils.sync_global_devices("joined")


def is_leader() -> bool:
    return jax.process_index() == 0


def led(action: Callable[[], Value]) -> Value:
    """The first process acts, and all get its result, which must suit JSON, or its error."""
    if jax.process_count() == 1:
        return action()
    outcome: dict = {}
    if is_leader():
        try:
            outcome["result"] = action()
        except Exception as error:
            outcome["error"] = str(error)
    message = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    # Padded with spaces to a power of two, since each size compiles anew.
    size = 1 << int(multihost_utils.broadcast_one_to_all(np.int32(len(message)))).bit_length()
    padded = np.pad(message, (0, size - len(message)), constant_values=ord(" "))
    outcome = json.loads(multihost_utils.broadcast_one_to_all(padded).astype(np.uint8).tobytes())
    if "error" in outcome:
        raise InputError(outcome["error"])
    return outcome["result"]


def highest(number: int) -> int:
    if jax.process_count() == 1:
        return number
    return int(multihost_utils.process_allgather(np.int32(number)).max())
