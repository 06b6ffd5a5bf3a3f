"""Words and entities of an article's text."""

import itertools
import json
import unicodedata
from typing import NamedTuple

import regex

# Unlike `re`, `regex` counts combining marks as word characters, which keeps Hindi words whole.
_TOKEN = regex.compile(r"\w+|[.,!?;|]")
NO_ENTITY = ""


class Entity(NamedTuple):
    id: str
    confidence: float
    offsets: list[int]
    surface_forms: list[str]


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFC", text).lower())


def parse_entities(cell: str) -> list[Entity]:
    entities = json.loads(cell or "[]")
    if not isinstance(entities, list):
        raise ValueError("expected a list")
    return [
        Entity(
            id=str(entity["WikidataId"]),
            confidence=float(entity["Confidence"]),
            offsets=[int(offset) for offset in entity["OccurrenceOffsets"]],
            surface_forms=[str(form) for form in entity["SurfaceForms"]],
        )
        for entity in entities
    ]


def align(text: str, entities: list[Entity], length: int) -> list[str]:
    """For each of the first `length` tokens, the entity that it is part of. The surest wins."""
    spans = [token.span() for token in itertools.islice(_TOKEN.finditer(text), length)]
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
