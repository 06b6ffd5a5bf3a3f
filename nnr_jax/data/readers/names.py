"""The columns of the tables, and the other names that people give them."""

import re
from collections.abc import Collection, Mapping

from nnr_jax.data.readers.blocks import Block
from nnr_jax.errors import InputError

# Each pattern matches a name in lower case, without its spaces and punctuation.
_ARTICLE_ID = r"(news|article|item|doc|document|content)id|nid"
ARTICLE_NAMES = {
    "id": rf"id|{_ARTICLE_ID}",
    "category": r"(news)?category|vert(ical)?",
    "subcategory": r"(news)?subcategory|subvert(ical)?",
    "title": r"(news|article)?(title|headline)",
    "abstract": r"(news|article)?abstract",
    "url": r"(news|article)?url",
    "title_entities": r"(title)?entit(y|ies|es)|titleents?",
    "abstract_entities": r"ab(s|stract)?ent(s|ity|ities|ites)?",
}
_VISIT_NAMES = {
    "impression": r"impression|(impression|impr?)(id|index)",
    "user": r"user|userid|uid",
    "time": r"(impression)?(time|timestamp|datetime|date)",
    "history": (
        r"(user|click|clicks|clicked|news|read|reading)*(hist|history|histories)(ids)?|clickednews"
    ),
}
# A log with a row for each impression.
IMPRESSION_NAMES = _VISIT_NAMES | {
    "impression": f"{_VISIT_NAMES['impression']}|id",
    "candidates": r"candidates|candidate(news|ids)|impressions|impression(news|log|list)",
    "labels": r"labels?|clicked",
    "clicked_ids": r"clickedids",
}
# A log with a row for each article that an impression shows.
SHOWN_NAMES = _VISIT_NAMES | {
    "article": rf"article|news|item|candidate|candidateid|{_ARTICLE_ID}",
    "clicked": r"(is)?click(ed)?|label",
}


def meaning_of(name: str, patterns: Mapping[str, str]) -> str | None:
    """The column that a name stands for, if any."""
    plain = re.sub(r"[\W_]", "", name.lower())
    return next(
        (column for column, pattern in patterns.items() if re.fullmatch(pattern, plain)), None
    )


def log_names(given: Collection[str]) -> dict[str, str]:
    """`IMPRESSION_NAMES` or `SHOWN_NAMES`, whichever a log with these columns has."""
    lists = [name for name in given if meaning_of(name, IMPRESSION_NAMES) == "candidates"]
    return (
        IMPRESSION_NAMES
        if "candidates" in lists or (lists and "article" not in given)
        else SHOWN_NAMES
    )


def with_standard_names(block: Block, patterns: Mapping[str, str]) -> Block:
    """The block with its columns renamed. A column that has the standard name keeps it."""
    renamed: dict[str, str] = {}
    for column in [column for column in patterns if column not in block.columns]:
        names = [name for name in block.columns if meaning_of(name, patterns) == column]
        names = [name for name in names if name.strip().lower() == column] or names
        if len(names) > 1:
            raise InputError(
                f"{block.origin}: any of {', '.join(names)} could be the {column}; "
                f"name the right one {column!r}"
            )
        renamed |= dict.fromkeys(names, column)
    return block.renamed(renamed)
