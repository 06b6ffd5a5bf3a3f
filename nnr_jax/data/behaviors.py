"""Parses `behaviors.tsv`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import MIND
from nnr_jax.data.times import parse_times
from nnr_jax.data.tsv import Block, Layout
from nnr_jax.errors import InputError

LAYOUT = Layout(
    columns=("id", "user", "time", "history", "candidates"),
    header_column="time",
    header_word=r".*(time|date).*",
)
MAX_CANDIDATES = 10_000
MISSING = -1


@dataclasses.dataclass
class Missing:
    """Counts the mentions of ids that the `articles` lack."""

    articles: str
    count: int = 0
    total: int = 0
    first: InputError | None = None

    def drop_from(self, articles: Ragged, words: pa.Array, block: Block) -> Ragged:
        found = articles.values != MISSING
        self.total += len(found)
        if found.all():
            return articles
        self.count += int((~found).sum())
        row, word = articles.owners()[found.argmin()], words[found.argmin()]
        self.first = self.first or block.error(row, f"{word} is not in {self.articles}")
        return articles.where(found)

    def refuse(self) -> None:
        if self.first:
            raise InputError(
                f"{self.first}, nor are {self.count / self.total:.1%} of the mentions in the log "
                f"({self.count:,}); use the articles that belong with it, or set "
                "data.drop_missing=True"
            )


def parse_behaviors(
    blocks: Iterable[Block],
    news_ids: pa.Array,
    history_length: int,
    drop_missing: bool,
    articles: str = MIND.articles,
) -> pa.Table:
    """A row for each impression. Articles are positions in `news_ids`."""
    missing = Missing(articles)
    tables = []
    for block in blocks:
        tables.append(_parse(block, news_ids, history_length, missing))
    if not drop_missing:
        missing.refuse()
    table = pa.concat_tables(tables)
    times = parse_times(Block(block.path, table["line"].to_numpy(), {"time": table["time"]}))
    return table.drop_columns("time").append_column("time", pa.array(times))


def _parse(block: Block, news_ids: pa.Array, history_length: int, missing: Missing) -> pa.Table:
    clicked, lengths = _split_words(block.columns["history"])
    history = Ragged.from_lengths(_positions(clicked, news_ids), lengths)
    history = missing.drop_from(history, clicked, block)
    shown, counts = _split_words(block.columns["candidates"])
    refuse_long_lists(block, counts)
    listed, labelled = _resolve_candidates(block, shown, counts, news_ids)
    visits = {name: pc.ascii_trim_whitespace(block.columns[name]) for name in ("id", "user")}
    return impression_table(
        visits | {"time": block.columns["time"]},
        block.lines,
        history=history.last(history_length),
        history_lengths=history.lengths,
        dropped_clicks=lengths - history.lengths,
        listed=listed,
        candidates=missing.drop_from(listed, shown, block),
        labels=_ends_with(shown, "-1") & np.repeat(labelled, counts),
        labelled=labelled,
    )


def refuse_long_lists(block: Block, counts: np.ndarray) -> None:
    for row in np.flatnonzero(counts > MAX_CANDIDATES)[:1]:
        raise block.error(row, f"{counts[row]:,} candidates; the limit is {MAX_CANDIDATES:,}")


def impression_table(
    visits: Mapping[str, Any],
    lines: np.ndarray,
    *,
    history: Ragged,
    history_lengths: np.ndarray,
    dropped_clicks: np.ndarray,
    listed: Ragged,
    candidates: Ragged,
    labels: np.ndarray,
    labelled: np.ndarray,
) -> pa.Table:
    """`visits` has the id, user and time. `labels` are those of `listed`, missing articles too."""
    columns = {
        **visits,
        "line": lines,
        "history": history.to_arrow(),
        "history_length": history_lengths,
        "candidates": candidates.to_arrow(),
        "labels": listed.with_values(labels).where(listed.values != MISSING).to_arrow(),
        "labelled": labelled,
        "dropped_clicks": dropped_clicks,
        "dropped_candidates": listed.lengths - candidates.lengths,
    }
    return pa.table(columns)


def _resolve_candidates(
    block: Block, shown: pa.Array, counts: np.ndarray, news_ids: pa.Array
) -> tuple[Ragged, np.ndarray]:
    """The articles, and which impressions have labels. An id may itself end in -0 or -1."""
    suffixed = _ends_with(shown, "-0") | _ends_with(shown, "-1")
    stems = _positions(pc.utf8_slice_codeunits(shown, 0, -2), news_ids)
    articles = Ragged.from_lengths(np.where(suffixed, stems, MISSING), counts)
    if (articles.values != MISSING).all():
        return articles, np.ones(len(counts), bool)
    as_is = _positions(shown, news_ids)
    has_label = suffixed & ((stems != MISSING) | (as_is == MISSING))
    labelled, owners = articles.count(has_label) == counts, articles.owners()
    before_hyphen = _positions(pc.replace_substring_regex(shown, "--?[^-]*$", ""), news_ids)
    unknown = (articles.values == MISSING) & (as_is == MISSING)
    for word in np.flatnonzero(unknown & (before_hyphen != MISSING))[:1]:
        raise block.error(owners[word], f"{shown[word]} has a label other than 0 or 1")
    mixed = ~labelled[owners] & (as_is == MISSING) & (articles.values != MISSING)
    for word in np.flatnonzero(mixed)[:1]:
        raise block.error(owners[word], f"{shown[word]} has a label, but not every candidate does")
    return articles.with_values(np.where(labelled[owners], articles.values, as_is)), labelled


def _positions(words: pa.Array, news_ids: pa.Array) -> np.ndarray:
    return pc.index_in(words, news_ids).fill_null(MISSING).to_numpy()


def _ends_with(words: pa.Array, suffix: str) -> np.ndarray:
    return pc.ends_with(words, suffix).to_numpy(zero_copy_only=False)


def _split_words(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All cells' words, and how many each cell has. A frame's cells may be lists already."""
    lists = cells
    if not pa.types.is_list(cells.type):
        cells = pc.ascii_trim_whitespace(cells)
        lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(cells, ""), None, cells))
    return lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy()
