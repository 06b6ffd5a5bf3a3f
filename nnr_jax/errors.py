"""The error that is the user's to fix."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad data, config or arguments. The command prints it as one line, without a traceback."""


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} cannot be {value!r}; choose from: {', '.join(choices)}")
