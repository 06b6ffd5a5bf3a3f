"""Words and entities of an article's text."""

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
    return [
        Entity(
            id=str(entity["WikidataId"]),
            confidence=float(entity["Confidence"]),
            offsets=[int(offset) for offset in entity["OccurrenceOffsets"]],
            surface_forms=[str(form) for form in entity["SurfaceForms"]],
        )
        for entity in json.loads(cell.strip() or "[]")
    ]


def align(text: str, entities: list[Entity]) -> list[str]:
    """For each token of the text, the entity that it is part of. The surest entity wins."""
    spans = [token.span() for token in _TOKEN.finditer(text)]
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
