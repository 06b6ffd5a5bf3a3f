"""A config from a shipped name or a file, with overrides given as text."""

import ast
import difflib
import importlib
import inspect
import os
import pkgutil
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from nnr_jax.configs import base, study
from nnr_jax.custom.identity import name_of
from nnr_jax.errors import InputError

TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a tuple such as (0,1,2)",
    bool: "True or False",
}
# These take a shipped name, or a part of the user's own.
PARTS = ("objective", "news.encoder", "user.encoder", "user.scorer", "train.optimizer")
STUDY_KEYS = {"base", "models", "fusions", "objectives", "temperatures", "grid"}


class Config(ConfigDict):
    def __repr__(self) -> str:
        """Only what differs from the defaults."""
        defaults = dict(flatten(_defaults(self)))
        changed = [(key, value) for key, value in flatten(self) if value != defaults.get(key)]
        return "Config(" + "".join(f"\n  {key} = {shown(value)}" for key, value in changed) + "\n)"

    def __str__(self) -> str:
        return repr(self)


def shown(value: Any) -> str:
    if isinstance(value, str | int | float | None):
        return str(value)
    if type(value) in (tuple, list):
        return f"({', '.join(map(shown, value))}{',' * (len(value) == 1)})"
    return name_of(value)


def is_study(settings: Mapping[str, Any] | ConfigDict) -> bool:
    return any(key.partition(".")[0] in STUDY_KEYS for key in settings)


def _defaults(settings: Mapping[str, Any] | ConfigDict) -> ConfigDict:
    return (study if is_study(settings) else base).get_config()


def shipped_configs() -> list[str]:
    return [
        module.name
        for module in pkgutil.iter_modules([str(Path(base.__file__).parent)])
        if module.name not in ("base", "study")
    ]


def load_config(
    source: str | os.PathLike | ConfigDict, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """A locked config with every key, from a shipped name, a file or a copy of another config.

    `overrides` has dotted keys, such as "train.epochs".
    """
    config = complete(source if isinstance(source, Mapping | ConfigDict) else _read(str(source)))
    for key, value in (overrides or {}).items():
        assign(config, key, value)
    return config


def complete(settings: Mapping[str, Any] | ConfigDict) -> ConfigDict:
    """The defaults of a run, or of a study, with these settings on top."""
    config = Config(dict(_defaults(settings).items(preserve_field_references=True))).lock()
    for key, value in flatten(settings):
        assign(config, key, value)
    return config


def flatten(settings: Mapping[str, Any] | ConfigDict) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping | ConfigDict):
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in flatten(value))
        else:
            yield key, value


def assign(config: ConfigDict, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    section = config
    for depth, part in enumerate([*sections, name]):
        if not isinstance(section, ConfigDict) or part not in section:
            raise _unknown_key(config, key, sections[:depth])
        parent, section = section, section[part]
    if isinstance(section, ConfigDict):
        raise _unknown_key(config, key, [*sections, name])
    if value is None or (isinstance(value, str) and value == "None"):
        parent.get_ref(name).set(None)  # A reference keeps its type.
    elif key.removeprefix("base.") in PARTS:
        parent[name] = value
    else:
        parent[name] = _convert(key, value, parent.get_type(name))


def _read(given: str) -> ConfigDict:
    """As in ml-collections, what follows a colon is the argument of `get_config`."""
    source, *variant = [given] if Path(given).is_file() else given.rsplit(":", 1)
    if source in shipped_configs():
        get_config = importlib.import_module(f"nnr_jax.configs.{source}").get_config
    elif Path(source).is_file() and source.endswith(".py"):
        get_config = runpy.run_path(source).get("get_config")
    else:
        choices = ", ".join(shipped_configs())
        raise InputError(f"no config {given!r}; give the path of a .py file or one of: {choices}")
    if get_config is None:
        raise InputError(f"{source} must define get_config()")
    if variant and not inspect.signature(get_config).parameters:
        raise InputError(f"{source} has no variants")
    try:
        config = get_config(*variant)
    except (AttributeError, KeyError, TypeError) as error:
        # How ml-collections reports a mistyped section or a value of the wrong type.
        raise InputError(f"{source}: {' '.join(str(error).split())}") from error
    if not isinstance(config, Mapping | ConfigDict):
        raise InputError(f"{source}: get_config() must return a ConfigDict")
    return config


def _unknown_key(config: ConfigDict, key: str, known_sections: list[str]) -> InputError:
    close = difflib.get_close_matches(key, dict(flatten(config)), n=1)
    close += [known for known, _ in flatten(config) if known.endswith(f".{key}")][:1]
    hint = f" (did you mean {close[-1]}?)" if close else ""
    section, path = config, "config"
    for part in known_sections:
        if isinstance(section[part], ConfigDict):
            section, path = section[part], f"{path}.{part}"
    return InputError(f"no setting {key!r}{hint}; {path} has: {', '.join(section.keys())}")


def _convert(key: str, given: Any, kind: type) -> Any:
    value = given
    if isinstance(value, Path):
        value = str(value)
    if kind is object:
        return _paths(value)
    if kind is tuple and isinstance(value, str):
        value = _items(value)
    elif kind is not str and isinstance(value, str):
        value = _literal(value)
    if kind is tuple and isinstance(value, list | range):
        value = tuple(value)
    if kind is tuple and isinstance(value, np.ndarray):
        value = tuple(value.tolist())
    if isinstance(value, np.generic):
        value = value.item()
    if kind is float and type(value) is int:
        value = float(value)
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"{key} cannot be {given!r}; it must be {TYPE_NAMES[kind]}")
    return value


def _paths(value: Any) -> Any:
    """One path, or a tuple of them. A comma separates paths unless it is part of a real name."""
    if isinstance(value, str) and "," in value and not Path(value).expanduser().exists():
        value = [item.strip(" '\"") for item in value.strip("()[] ").split(",") if item.strip()]
    return tuple(map(str, value)) if isinstance(value, list | tuple) else value


def _items(text: str) -> Any:
    if isinstance(whole := _literal(text), tuple | list):
        return whole
    return [_literal(item) for item in text.strip("()[] ").split(",") if item.strip()]


def _literal(text: str) -> Any:
    text = text.strip()
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text
