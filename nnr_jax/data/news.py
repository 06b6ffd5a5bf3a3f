"""Parses `news.tsv`."""

from collections.abc import Iterable

import pyarrow as pa

from nnr_jax.data.text import parse_entities
from nnr_jax.data.tsv import Block, Layout, place

ENTITY_COLUMNS = ("title_entities", "abstract_entities")
LAYOUT = Layout(
    columns=("id", "category", "subcategory", "title", "abstract", "url", *ENTITY_COLUMNS),
    header_column="title",
    header_word=r"(news.?)?(title|headline)",
)


def parse_news(blocks: Iterable[Block]) -> pa.Table:
    """A row for each distinct article, as text."""
    articles: dict[str, tuple[int, dict[str, str]]] = {}
    for block in blocks:
        for row, cells in enumerate(pa.table(block.columns).to_pylist()):
            cells = {
                n: cell if n in ("title", "abstract") else cell.strip() for n, cell in cells.items()
            }
            for column in ENTITY_COLUMNS:
                try:
                    parse_entities(cells[column])
                except (ValueError, TypeError, RecursionError, OverflowError) as error:
                    raise block.error(row, f"broken JSON in {column} ({error})") from None
                except KeyError as key:
                    raise block.error(row, f"an entity in {column} has no {key}") from None
            line, first = articles.setdefault(cells["id"], (block.lines[row], cells))
            if first != cells:
                there = place(block.path, line)
                raise block.error(row, f"{cells['id']} is a different article on {there}")
    return pa.Table.from_pylist([cells for _, cells in articles.values()])
