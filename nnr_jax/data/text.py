"""Words, entities and ids, as text."""

import itertools
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import regex

# Unlike `re`, `regex` counts combining marks as word characters, which keeps Hindi words whole.
_WORDS = regex.compile(r"\w+|[.,!?;|]")
# Chinese, Japanese with its long-vowel marks, Yi, and Thai, Lao, Khmer, Burmese and their like.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\uff70\p{Yi}\p{Line_Break=Complex_Context}]"
_WORDS_AND_CHARACTERS = regex.compile(
    rf"[\w--{_UNSPACED}]+|[\w&&{_UNSPACED}]\p{{M}}*|[.,!?;|]", regex.VERSION1
)
NO_ENTITY = ""


class Entity(NamedTuple):
    """A named thing in a text: where its mentions start, and how they are spelled."""

    id: str
    confidence: float
    offsets: tuple[int, ...]
    surface_forms: tuple[str, ...]


def tokenize(text: str, split_unspaced: bool = True) -> list[str]:
    """The lower-cased words and marks of a text.

    With `split_unspaced`, each character of a script that has no spaces is a token.
    """
    return _pattern(text, split_unspaced).findall(unicodedata.normalize("NFC", text).lower())


def align(
    text: str, entities: Iterable[Entity], length: int, split_unspaced: bool = True
) -> list[str]:
    """For each of the first `length` tokens, the entity that it is part of. The surest wins."""
    tokens = _pattern(text, split_unspaced).finditer(text)
    spans = [token.span() for token in itertools.islice(tokens, length)]
    aligned = [NO_ENTITY] * len(spans)
    for entity in sorted(entities, key=lambda entity: entity.confidence):
        for start in entity.offsets:
            # Surface forms are listed once each, not once per offset.
            forms = [form for form in entity.surface_forms if text.startswith(form, start)]
            end = start + max(map(len, forms), default=1)
            for position, (token_start, token_end) in enumerate(spans):
                if token_start < end and start < token_end:
                    aligned[position] = entity.id
    return aligned


def _pattern(text: str, split_unspaced: bool) -> regex.Pattern:
    # The two agree on ASCII, where the plain one is faster.
    return _WORDS_AND_CHARACTERS if split_unspaced and not text.isascii() else _WORDS


def as_text(cells: pd.Series | pa.Array) -> pa.Array:
    """A column as strings, with "" for what is missing."""
    if isinstance(cells, pa.Array):
        if not pa.types.is_floating(cells.type):
            return cells.cast(pa.string()).fill_null("")
        cells = cells.to_pandas()
    # pandas turns whole numbers into floats as soon as one is missing.
    cells = cells.infer_objects()
    if pd.api.types.is_float_dtype(cells):
        numbers = pd.Series(cells.to_numpy(float, na_value=np.nan))
        present = numbers.dropna()
        if ((present % 1 == 0) & (present.abs() < 2**63)).all():
            cells = numbers.astype("Int64")
    return pa.array(cells.astype("string").fillna("").to_numpy(object), pa.string())


def as_ids(cells: pd.Series | pa.Array) -> pa.Array:
    """A column of ids as strings, so that 10, 10.0, "10", " 10" and "10.0" are one id."""
    text = pc.utf8_trim_whitespace(as_text(cells))
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        # Keyboards for Chinese and Japanese type digits in their full-width forms.
        text = pc.if_else(pc.utf8_is_decimal(text), pc.utf8_normalize(text, "NFKC"), text)
    if pc.any(pc.ends_with(pc.ascii_rtrim(text, "0"), ".")).as_py():
        return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    return text
