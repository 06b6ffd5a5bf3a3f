"""Custom parts in a config: from objects to labels, and back when a stored run is opened."""

from collections.abc import Iterable, Iterator
from typing import Any

import flax.linen as nn
import optax
from ml_collections import ConfigDict

from nnr_jax.config.loading import PARTS, assign, flatten
from nnr_jax.custom.identity import Custom, is_label, name_of
from nnr_jax.errors import InputError

MODULES = ("news.encoder", "user.encoder", "user.scorer")


def label_parts(config: ConfigDict) -> None:
    for key in PARTS:
        if not isinstance(part := config[key], str | None):
            assign(config, key, Custom.of(_checked(key, part)))
    config.metrics = tuple(Custom.of(it) if callable(it) else it for it in config.metrics or ())


def _checked(key: str, part: Any) -> Any:
    if key in MODULES:
        if isinstance(part, type) and issubclass(part, nn.Module):
            raise InputError(f"{key} must be an instance: write {part.__name__}()")
        if not isinstance(part, nn.Module):
            raise InputError(f"{key} cannot be {part!r}; it must be a Flax Linen module")
    elif not callable(part) and not isinstance(part, optax.GradientTransformation):
        raise InputError(f"{key} cannot be {part!r}; it must be a name or a function")
    return part


def parts_in(config: ConfigDict) -> Iterator[Any]:
    """Those of a run's config, or of a study's."""
    for _, value in flatten(config):
        for item in value if type(value) is tuple else (value,):
            if isinstance(item, Custom) or callable(item):
                yield item


def restore_parts(stored: ConfigDict, parts: Iterable[Any] | ConfigDict) -> None:
    """Gives a stored config the modules that it scores with, and those metrics that are at hand."""
    given = parts_in(parts) if isinstance(parts, ConfigDict) else parts
    by_label = {str(it): it for it in map(Custom.of, given)}
    for key in MODULES if stored.fusion == "early" else MODULES[:1]:
        if is_label(label := stored[key]):
            if label in by_label:
                assign(stored, key, by_label[label])
            elif name_of(label) in map(name_of, by_label):
                raise InputError(
                    f"{key}: {name_of(label)}'s code or settings differ from the run's"
                )
            else:
                raise InputError(
                    f"{key} of this run is your own {name_of(label)}; give it again with "
                    "--config=FILE, or parts=[...] in Python"
                )
    stored.metrics = tuple(by_label[label] for label in stored.metrics if label in by_label)
