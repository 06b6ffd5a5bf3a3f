"""A `ConfigDict` that keeps what the user asked for apart from what was derived."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.models.hashing import name_of

# These keys hold a mapping of the user's own names, and are no sections.
NAMED = ("variants", "slices")


class Named(collections.UserDict):
    """A mapping that a `ConfigDict` leaves as it is. It would sort a dict, and refuse its dots."""


class Config(ConfigDict):
    """A `ConfigDict` whose derived values follow the other settings, until they are assigned.

    A model's own batch size is such a value. A plain `ConfigDict` has none.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        object.__setattr__(self, "_derived", set())
        super().__init__(*arguments, **options)

    def __setitem__(self, key: str, value: Any) -> None:
        if key in NAMED and isinstance(value, Mapping | ConfigDict):
            # A ConfigDict sorts its keys only as it lists them.
            value = Named({name: value[name] for name in getattr(value, "_fields", value)})
        super().__setitem__(key, value)
        self._derived.discard(key)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._derived.update(state["_derived"])

    def set_derived(self, key: str, value: Any) -> None:
        """Sets a value that the user did not ask for. The key may be dotted."""
        section, _, name = key.rpartition(".")
        owner = self[section] if section else self
        owner[name] = value
        owner._derived.add(name)

    def __repr__(self) -> str:
        """The main choices, and whatever else differs from the defaults."""
        from nnr_jax.runs.config.loading import default_values

        defaults, derived = default_values(self), set(derived_keys(self))
        main: tuple[str, ...] = (
            "model",
            "fusion",
            "objective",
            "seeds",
            "models",
            "fusions",
            "objectives",
        )
        # A study with variants is not crossed with the axes that it leaves open.
        main = tuple(key for key in main if not (self.get("variants") and key in derived))
        lines = [
            f"\n  {key} = {shown(value)}" + ("  (derived)" if key in derived else "")
            for key, value in flatten(self)
            if key in main or value != defaults.get(key)
        ]
        return f"Config({''.join(lines)}\n)"

    def __str__(self) -> str:
        return repr(self)


def flatten(config: Mapping[str, Any] | ConfigDict) -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value."""
    for key, value in config.items():
        if isinstance(value, Mapping | ConfigDict) and key not in NAMED:
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in flatten(value))
        else:
            yield key, value


def derived_keys(config: Mapping[str, Any] | ConfigDict) -> Iterator[str]:
    """The dotted keys whose values the user did not ask for. A `config.json` lists its own."""
    yield from config._derived if isinstance(config, Config) else config.get("derived", ())
    for key, value in config.items():
        if isinstance(value, Mapping | ConfigDict) and key not in NAMED:
            yield from (f"{key}.{inner}" for inner in derived_keys(value))


def asked_values(config: ConfigDict) -> dict[str, Any]:
    """Each dotted key with its value, or with None if that was derived."""
    return dict(flatten(config)) | dict.fromkeys(derived_keys(config))


def shown(value: Any) -> str:
    """A setting's value as short text."""
    if isinstance(value, str | int | float | None):
        return str(value)
    if isinstance(value, Named):
        return ", ".join(map(str, value))
    if type(value) in (tuple, list):
        return f"({', '.join(map(shown, value))}{',' if len(value) == 1 else ''})"
    return name_of(value)
