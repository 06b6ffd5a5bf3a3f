"""Calls a custom part with the arguments that it names, and checks what comes back."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from nnr_jax.custom.identity import name_of
from nnr_jax.errors import InputError

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def parameters(function: Callable) -> dict[str, bool]:
    """The names of its parameters, and whether each is required."""
    listed = inspect.signature(function).parameters.values()
    return {it.name: it.default is it.empty for it in listed if it.kind in _NAMED}


def call(role: str, part: Any, function: Callable, offered: Mapping[str, Any]) -> Any:
    arguments = {name: offered[name] for name in parameters(function) if name in offered}
    with _naming(role, part, arguments):
        return function(**arguments)


def require_shape(role: str, part: Any, result: Any, shape: tuple, meaning: str) -> Any:
    """`None` in `shape` stands for any size."""
    found = getattr(result, "shape", None)
    has_rank = found is not None and len(found) == len(shape)
    if has_rank and all(it in (None, size) for it, size in zip(shape, result.shape, strict=True)):
        return result
    got = f"a {type(result).__name__}" if found is None else f"the shape {tuple(found)}"
    wanted = str(shape).replace("None", "any")
    raise InputError(f"the {role} {name_of(part)} must return {meaning}, here {wanted}, not {got}")


@contextlib.contextmanager
def _naming(role: str, part: Any, arguments: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        shapes = ", ".join(f"{n} {np.shape(jax.tree.leaves(a)[0])}" for n, a in arguments.items())
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"the {role} {name_of(part)} failed on {shapes}: {type(error).__name__}: {cause}"
        ) from error
