"""The `language_model` section of a config."""

from pathlib import Path

from ml_collections import ConfigDict

from nnr_jax.custom.identity import is_label, name_of
from nnr_jax.errors import InputError
from nnr_jax.language.files import ALL, ModelFiles
from nnr_jax.language.titles import Titles
from nnr_jax.models.recipes import RECIPES


def resolve_language_model(config: ConfigDict) -> None:
    section = config.language_model
    if not section.name:
        if section.tuned_layers is not None or section.pooling:
            raise InputError("language_model has settings, but no language_model.name")
        section.fingerprint = None
        return
    if is_label(encoder := config.news.encoder):
        raise InputError(f"your {name_of(encoder)} would not use language_model.name; unset one")
    if "title" not in (config.news.views or RECIPES[encoder].news.needs.fields):
        raise InputError("a language model reads the title, which news.views leaves out")
    section.tuned_layers = ALL if section.tuned_layers == ALL else int(section.tuned_layers or 0)
    section.pooling = section.pooling or "mean"
    if (folder := Path(section.name).expanduser()).is_dir():
        section.name = str(folder.resolve())
    section.fingerprint = ModelFiles.find(section.name).fingerprint


def titles_of(config: ConfigDict) -> Titles | None:
    section = config.language_model
    if not section.name:
        return None
    files = _files(section.name, section.fingerprint)
    bert = files.bert(config.data.title_length, section.tuned_layers, section.pooling)
    return Titles(files, bert)


def _files(name: str, fingerprint: str) -> ModelFiles:
    if (files := ModelFiles.find(name)).fingerprint != fingerprint:
        raise InputError(
            f"the files of {name} are not those that the run trained with; give those as "
            "--language_model, a folder or NAME@REVISION"
        )
    return files
