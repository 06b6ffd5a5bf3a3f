"""A table as plain text, which `markup` and the page then set."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence

TITLES = {"auc": "AUC", "mrr": "MRR", "ndcg@5": "nDCG@5", "ndcg@10": "nDCG@10"}


@dataclasses.dataclass(frozen=True)
class Column:
    """One column of a table.

    Attributes:
        title: Its heading.
        texts: Its text in each row.
        group: A heading above it, which it shares with its neighbours.
        is_label: Whether it holds words, which are set flush left.
        is_detail: Whether a terminal leaves it out, for want of room.
        bold: The rows that stand out.
    """

    title: str
    texts: Sequence[str]
    group: str = ""
    is_label: bool = False
    is_detail: bool = False
    bold: Collection[int] = ()

    @property
    def heading(self) -> str:
        return f"{self.group} {self.title}".strip()


@dataclasses.dataclass(frozen=True)
class Table:
    """A caption and columns. The rows in `breaks` have a line above them."""

    caption: str
    columns: Sequence[Column]
    breaks: Collection[int] = ()

    @property
    def rows(self) -> list[list[str]]:
        return [list(row) for row in zip(*(column.texts for column in self.columns), strict=True)]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each upper heading, and how many columns it spans. Most tables have none."""
        names = [column.group for column in self.columns]
        spans = [(name, len(list(same))) for name, same in itertools.groupby(names)]
        return spans if any(names) else []


def title_of(metric: str) -> str:
    """What a report calls a metric."""
    title = TITLES.get(metric.removeprefix("paper_"), metric)
    return f"{title} (paper)" if metric.startswith("paper_") else title
