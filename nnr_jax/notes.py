"""The lines that a call prints about its work. Any module may add one, and `quiet` hides them."""

import contextlib
import contextvars
from collections.abc import Iterator

# The notes that the current call has printed, or None while notes are hidden.
_printed: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("notes", default=None)


@contextlib.contextmanager
def showing(shown: bool) -> Iterator[None]:
    """Prints the notes of this block, or hides them. Outside any such block they are hidden."""
    token = _printed.set(set() if shown else None)
    try:
        yield
    finally:
        _printed.reset(token)


def are_shown() -> bool:
    return _printed.get() is not None


def say(text: str) -> None:
    """Prints a line, unless notes are hidden."""
    if are_shown():
        print(text, flush=True)


def note(text: str) -> None:
    """Prints a fact about the data or the config, once in a call however many runs share it."""
    printed = _printed.get()
    if printed is not None and text not in printed:
        printed.add(text)
        say(text)
