"""Where `vmap` and `jit` are applied, and how many replicas fit in memory together."""

import contextlib
import ctypes
import functools
import math
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array

from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.sampler import Sampler, TrainingBatch
from nnr_jax.errors import InputError
from nnr_jax.models.build import NOTHING_PRETRAINED, Pretrained, count_parameters
from nnr_jax.training import devices, hosts
from nnr_jax.training.step import Learner, Replica, State, init, step

# The rest is for the roomy shape, the best epochs' weights and evaluation.
MEMORY_SHARE = 0.6
# One such model keeps a CPU busy, and `vmap` then only adds memory traffic.
PARAMETERS_THAT_FILL_A_CPU = 100_000


def stack(replicas: Sequence[Replica]) -> Replica:
    dtypes = (np.uint32, np.float32, np.float32, np.int32)
    return Replica(*map(np.array, zip(*replicas, strict=True), dtypes))


def select(stacked: Any, index: int) -> Any:
    """One replica's share, on a device of this process."""
    return devices.local(_select(stacked, index))


@jax.jit
def _select(stacked: Any, index: int) -> Any:
    replicas = len(jax.tree.leaves(stacked)[0])
    return devices.constrain(jax.tree.map(lambda array: array[index], stacked), replicas)


@jax.jit
def all_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves(tree)]).all()


@functools.partial(jax.jit, static_argnames="learner")
def init_all(learner: Learner, pretrained: Pretrained, replicas: Replica) -> State:
    states = jax.vmap(functools.partial(init, learner, pretrained))(replicas)
    return devices.constrain(states, len(states.step), devices.REPLICAS)


@functools.partial(jax.jit, static_argnames="learner", donate_argnames="states")
def step_all(
    learner: Learner, catalogue: Catalogue, states: State, batches: TrainingBatch
) -> tuple[State, Array]:
    states, losses = _for_each(functools.partial(step, learner, catalogue), states, batches)
    count = len(losses)
    return devices.constrain(states, count, devices.REPLICAS), devices.constrain(losses, count)


def _for_each(function: Callable, *stacked: Any) -> Any:
    """`vmap`, but for one replica: XLA copies large arrays just to move an axis of size one."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(*stacked)
    alone = function(*jax.tree.map(lambda array: array[0], stacked))
    return jax.tree.map(lambda array: array[None], alone)


def compile_step(
    learner: Learner, catalogue: Catalogue, states: State, batches: TrainingBatch
) -> Any:
    """Compiles `step_all` ahead of its first call, which then needs half a gigabyte less."""
    compiled = step_all.lower(learner, catalogue, states, batches).compile()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # glibc holds on to what the compiler has freed.
    return compiled


def replicas_at_once(learner: Learner, sampler: Sampler, replicas: Sequence[Replica]) -> int:
    """The size of the fewest even groups that fit. If all fit, training reuses this compilation."""
    count = devices.even_count(len(replicas))
    if count == 1 or _is_slower_together(learner):
        return 1
    target = devices.sharding(count, devices.REPLICAS)
    states = jax.tree.map(
        lambda it: jax.ShapeDtypeStruct(
            it.shape, it.dtype, sharding=target, weak_type=it.weak_type
        ),
        init_all.eval_shape(learner, NOTHING_PRETRAINED, stack(replicas[:count])),
    )
    seeds, catalogue = [it.seed for it in replicas[:count]], sampler.articles.catalogue
    batches = devices.place_batches(next(sampler.epoch(seeds, 1, 0, devices.devices_each(count))))
    usage = compile_step(
        learner, devices.place(catalogue, count), states, batches
    ).memory_analysis()
    each = (usage.argument_size_in_bytes + usage.temp_size_in_bytes) / count
    most = max(1, int(MEMORY_SHARE * hosts.led(free_memory) / each))
    return devices.even_count(math.ceil(count / math.ceil(count / most)))


def _is_slower_together(learner: Learner) -> bool:
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return False
    sizes = count_parameters(learner.model)
    return sizes["news"] + sizes["user"] > PARAMETERS_THAT_FILL_A_CPU


def free_memory() -> int:
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available


@contextlib.contextmanager
def explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        signs = ("RESOURCE_EXHAUSTED", "Out of memory")
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in signs):
            raise
        raise InputError(
            "out of memory. Lower train.seeds_at_once, and the run goes on from its checkpoint; or "
            "start a new one with a lower train.batch_size or data.history_length, "
            "or precision=bf16"
        ) from error
