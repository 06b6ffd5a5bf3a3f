"""Where `vmap` and `jit` are applied, and how many replicas fit in memory together."""

import contextlib
import ctypes
import functools
import math
import platform
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax import Array

from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.sampler import Sampler, TrainingBatch
from nnr_jax.errors import InputError
from nnr_jax.models.build import Pretrained
from nnr_jax.training.step import Learner, Replica, State, init, step

# The rest is for the roomy shape, the best epochs' weights and evaluation.
MEMORY_SHARE = 0.6


def stack(replicas: Sequence[Replica]) -> Replica:
    seeds, rates, temperatures = zip(*replicas, strict=True)
    return Replica(np.uint32(seeds), np.float32(rates), np.float32(temperatures))  # type: ignore[arg-type]


@jax.jit
def select(stacked: Any, index: int) -> Any:
    return jax.tree.map(lambda array: array[index], stacked)


@functools.partial(jax.jit, static_argnames="learner")
def init_all(learner: Learner, pretrained: Pretrained, replicas: Replica) -> State:
    return jax.vmap(functools.partial(init, learner, pretrained))(replicas)


@functools.partial(jax.jit, static_argnames="learner", donate_argnames="states")
def step_all(
    learner: Learner, catalogue: Catalogue, states: State, batches: TrainingBatch
) -> tuple[State, Array]:
    return jax.vmap(functools.partial(step, learner, catalogue))(states, batches)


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
    if len(replicas) == 1:
        return 1
    states = init_all.eval_shape(learner, {}, stack(replicas))
    batches = next(sampler.epoch([replica.seed for replica in replicas], 1))
    usage = compile_step(learner, sampler.articles.catalogue, states, batches).memory_analysis()
    each = (usage.argument_size_in_bytes + usage.temp_size_in_bytes) / len(replicas)
    most = max(1, int(MEMORY_SHARE * free_memory() / each))
    return math.ceil(len(replicas) / math.ceil(len(replicas) / most))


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
