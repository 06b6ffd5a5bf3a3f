"""Builds a model's parts from its settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from nnr_jax.data.signals.definitions import NONE
from nnr_jax.data.signals.spec import DEFAULT_DELAY, SignalSpec
from nnr_jax.errors import InputError
from nnr_jax.models import DotProduct, LateFusion, MultiViewEncoder, NewsEncoder
from nnr_jax.models.adapter import NewsAdapter, ScorerAdapter, UserAdapter
from nnr_jax.models.hashing import given_fields, is_custom, name_of
from nnr_jax.models.language.bert import Bert
from nnr_jax.models.multi_view import VECTORS
from nnr_jax.models.part import Part
from nnr_jax.models.parts import Parts
from nnr_jax.models.signal_head import SignalHead
from nnr_jax.runs.config.custom import shipped_parts

ADAPTERS = {"news.encoder": NewsAdapter, "user.encoder": UserAdapter, "user.scorer": ScorerAdapter}
HEAD_SIZES = ("width", "layers", "dropout")


def build_parts(values: Mapping[str, Any], bert: Bert | None) -> Parts:
    """The parts that these settings choose, at the sizes that they give."""
    parts = dataclasses.replace(_encoders_and_scorer(values, bert), signals=signal_spec(values))
    if not parts.signals or parts.signals_of(parts.scorer):
        return parts
    sizes = {name: values[f"head.{name}"] for name in HEAD_SIZES}
    head = SignalHead(**{name: size for name, size in sizes.items() if size is not None})
    return dataclasses.replace(parts, head=head)


def signal_spec(values: Mapping[str, Any]) -> SignalSpec:
    """The signals that these settings ask for."""
    if values["signals"] == NONE:
        return SignalSpec()
    delay = DEFAULT_DELAY if values["signals_delay"] is None else values["signals_delay"]
    counts, context = values["signals_counts"] or (), values["signals_context"] or ()
    return SignalSpec(values["signals"], delay, counts, context)


def _encoders_and_scorer(values: Mapping[str, Any], bert: Bert | None) -> Parts:
    news = _news_encoder(values, bert)
    scorer = sized_part("user.scorer", values) if values["user.scorer"] else None
    chosen, is_late = values["user.encoder"], values["fusion"] == "late"
    if is_late or (scorer and "user" not in scorer.inputs):
        if is_custom(chosen) and is_late:
            raise InputError(f"late fusion would not use your {name_of(chosen)}; set fusion=early")
        if is_custom(chosen):
            raise InputError(f"the scorer must take `user`, or {name_of(chosen)} would not be used")
        return Parts(news, LateFusion(), scorer or DotProduct())
    user = sized_part("user.encoder", values)
    if "clicks" not in user.inputs:
        raise InputError(f"{user.description} must take `clicks` and `mask`")
    return Parts(news, user, scorer or user.scorer or DotProduct())


def _news_encoder(values: Mapping[str, Any], bert: Bert | None) -> NewsEncoder:
    news = sized_part("news.encoder", values)
    if not news.fields and not news.needs.columns:
        raise InputError(f"{news.description} must name an article field")
    if not isinstance(news, MultiViewEncoder):
        if bert:
            raise InputError(f"your {news.class_name} would not use language_model.name; unset one")
        return news
    if bert and "title" not in news.views:
        raise InputError("a language model reads the title, which news.views leaves out")
    news, keys = news.clone(bert=bert), open_fields("news.encoder", values)
    if values["data.article_vectors"] and values["news.views"] is None and "views" in keys:
        news = news.clone(views=tuple(dict.fromkeys((*news.views, VECTORS))))
    is_open = values["news.dropout"] is None and "dropout" in keys
    return news.clone(dropout=0.0) if is_open and not news.has_dropout_in_views else news


def sized_part(key: str, values: Mapping[str, Any]) -> Any:
    """The part that one key chooses, with its section's values for the fields that it has."""
    section = key.partition(".")[0]
    sizes = {name: values[f"{section}.{name}"] for name in open_fields(key, values)}
    return _chosen(key, values).clone(
        **{name: size for name, size in sizes.items() if size is not None}
    )


def open_fields(key: str, values: Mapping[str, Any]) -> list[str]:
    """The fields of a chosen part that its section sets: all but those given to its constructor."""
    part, section = _chosen(key, values), key.partition(".")[0]
    fixed = {"encoder", "scorer", *(given_fields(part) if is_custom(values[key]) else ())}
    return [name for name in part.settings if f"{section}.{name}" in values and name not in fixed]


def _chosen(key: str, values: Mapping[str, Any]) -> Part:
    if not is_custom(choice := values[key]):
        return shipped_parts(key)[choice]
    part = getattr(choice, "part", None)
    return part if isinstance(part, Part) else ADAPTERS[key](custom=choice)
