"""Calls a function with the inputs that it names, and explains what goes wrong in a user's."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from nnr_jax.errors import InputError

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def arguments_of(function: Callable) -> dict[str, bool]:
    """The names of a function's arguments, and whether each is required."""
    listed = inspect.signature(function).parameters.values()
    return {arg.name: arg.default is arg.empty for arg in listed if arg.kind in _NAMED}


@functools.cache
def takes_any_keyword(function: Callable) -> bool:
    listed = inspect.signature(function).parameters.values()
    return any(argument.kind is argument.VAR_KEYWORD for argument in listed)


def inputs_of(cls: type, method: str, positional: int = 0) -> dict[str, bool]:
    """A method's arguments after `self` and the positional ones, and whether each is required.

    A method with `**keywords` also takes those of the method that it overrides.
    """
    return _inputs(
        tuple(vars(base)[method] for base in cls.__mro__ if method in vars(base)), positional
    )


@functools.cache
def _inputs(overrides: tuple[Callable, ...], positional: int) -> dict[str, bool]:
    inputs: dict[str, bool] = {}
    for function in overrides:
        inputs = dict(list(arguments_of(function).items())[1 + positional :]) | inputs
        if not takes_any_keyword(function):
            break
    return inputs


@contextlib.contextmanager
def naming_errors(name: str, inputs: Mapping[str, Any]) -> Iterator[None]:
    """Turns an exception into one line with the name of what raised it and its inputs' shapes."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        arrays = {key: jax.tree.leaves(value) for key, value in inputs.items()}
        shapes = ", ".join(f"{key} {np.shape(found[0])}" for key, found in arrays.items() if found)
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} failed on {shapes}: {type(error).__name__}: {cause}") from error


def require_shape(name: str, result: Any, shape: tuple[int | None, ...], meaning: str) -> Any:
    """Returns the result if it has this shape, in which `None` stands for any size."""
    found = getattr(result, "shape", None)
    has_rank = found is not None and len(found) == len(shape)
    if has_rank and all(size in (None, result.shape[axis]) for axis, size in enumerate(shape)):
        return result
    got = f"a {type(result).__name__}" if found is None else f"the shape {tuple(found)}"
    wanted = str(shape).replace("None", "any")
    raise InputError(f"{name} must return {meaning}, here {wanted}, not {got}")
