"""A config from a shipped name or a file, with overrides given as text."""

import ast
import difflib
import importlib
import pkgutil
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nnr_jax.configs import base
from nnr_jax.errors import InputError

TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a tuple such as (0,1,2)",
    bool: "True or False",
}


def shipped_configs() -> list[str]:
    return [
        module.name
        for module in pkgutil.iter_modules([str(Path(base.__file__).parent)])
        if module.name != "base"
    ]


def load_config(source: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A locked config with every key. `overrides` has dotted keys, such as "train.epochs"."""
    config = complete(_read(str(source)))
    for key, value in (overrides or {}).items():
        assign(config, key, value)
    return config


def complete(settings: Mapping[str, Any] | ConfigDict) -> ConfigDict:
    """The base config with these settings on top."""
    config = base.get_config().lock()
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
        parent[name] = None
    else:
        parent[name] = _convert(key, value, parent.get_type(name))


def _read(source: str) -> ConfigDict:
    if source in shipped_configs():
        return importlib.import_module(f"nnr_jax.configs.{source}").get_config()
    if not Path(source).is_file() or not source.endswith(".py"):
        choices = ", ".join(shipped_configs())
        raise InputError(f"no config {source!r}; give the path of a .py file or one of: {choices}")
    get_config = runpy.run_path(source).get("get_config")
    if get_config is None:
        raise InputError(f"{source} must define get_config()")
    try:
        config = get_config()
    except (AttributeError, KeyError, TypeError) as error:
        # How ml-collections reports a mistyped section or a value of the wrong type.
        raise InputError(f"{source}: {' '.join(str(error).split())}") from error
    if not isinstance(config, Mapping | ConfigDict):
        raise InputError(f"{source}: get_config() must return a ConfigDict")
    return config


def _unknown_key(config: ConfigDict, key: str, known_sections: list[str]) -> InputError:
    close = difflib.get_close_matches(key, dict(flatten(config)), n=1)
    close += [known for known, _ in flatten(config) if known.endswith(f".{key}")]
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
        value = [_literal(item) for item in value.strip("()[] ").split(",") if item.strip()]
    elif kind is not str and isinstance(value, str):
        value = _literal(value)
    if kind is tuple and isinstance(value, list | range):
        value = tuple(value)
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


def _literal(text: str) -> Any:
    text = text.strip()
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text
