"""The errors that are the user's to fix."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad data, config or arguments. The command prints it as one line, without a traceback."""


class LicenceError(InputError):
    """A download's terms have not been accepted."""

    def __init__(self, licence: str) -> None:
        super().__init__(f"{licence} To accept them, add --accept-licence")
        self.licence = licence


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raises an `InputError` that lists the choices, unless the value is one of them."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} cannot be {value!r}; choose from: {', '.join(choices)}")
