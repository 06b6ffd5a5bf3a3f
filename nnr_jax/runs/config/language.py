"""The `language_model` section of a config."""

from collections.abc import Mapping
from typing import Any

from nnr_jax.errors import InputError
from nnr_jax.files import user_path
from nnr_jax.models.language.files import ModelFiles
from nnr_jax.models.language.titles import Titles

NAME, TUNED_LAYERS, POOLING, FINGERPRINT = (
    f"language_model.{key}" for key in ("name", "tuned_layers", "pooling", "fingerprint")
)


def resolve_language_model(values: Mapping[str, Any]) -> dict[str, Any]:
    """The section's values, with those that it leaves open taken from the model's files."""
    if not (name := values[NAME]):
        if values[TUNED_LAYERS] is not None or values[POOLING]:
            raise InputError("language_model has settings, but no language_model.name")
        return {}
    files, folder = ModelFiles.find(name), user_path(name)
    return {
        NAME: str(folder.resolve()) if folder.is_dir() else name,
        TUNED_LAYERS: values[TUNED_LAYERS] or 0,
        POOLING: values[POOLING] or files.pooling(),
        FINGERPRINT: files.fingerprint,
    }


def title_reader(values: Mapping[str, Any]) -> Titles | None:
    """The language model of some resolved settings, if they have one."""
    if not values[NAME]:
        return None
    if (files := ModelFiles.find(values[NAME])).fingerprint != values[FINGERPRINT]:
        raise InputError(
            f"the files of {values[NAME]} are not those that the run trained with; give those as "
            "--language_model, a folder or NAME@REVISION"
        )
    return Titles(
        files, files.bert(values["data.title_length"], values[TUNED_LAYERS], values[POOLING])
    )
