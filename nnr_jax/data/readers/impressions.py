"""Checks the table of impressions that a reader yields, and joins it to the articles."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.log import Log
from nnr_jax.data.origin import Origin
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.readers.article_ids import MISSING, OTHER_SEPARATORS, ArticleIds
from nnr_jax.data.readers.blocks import Block, as_lists, as_series, concatenate
from nnr_jax.data.readers.candidates import CANDIDATE_LINES, read_candidates
from nnr_jax.data.readers.context import context_columns
from nnr_jax.data.readers.histories import Histories, UserHistories
from nnr_jax.data.readers.names import IMPRESSION_NAMES
from nnr_jax.data.readers.protocol import ParseOptions
from nnr_jax.data.readers.times import parse_times
from nnr_jax.data.tables import Impressions, concatenate_columns
from nnr_jax.data.text import as_text
from nnr_jax.errors import InputError

# An unread column is taken for histories if it has lists, and this share of their ids are articles.
LEAST_ARTICLES = 0.8
SAMPLED_ROWS = 2_000
# What the parsed table has before the name of a context column.
CONTEXT = "context."


def parse_impressions(
    blocks: Iterable[Block],
    origin: Origin,
    articles: ArticleIds,
    options: ParseOptions,
    histories: Iterable[Block] = (),
) -> pa.Table:
    """A table for `with_impressions`, from blocks with a row for each impression."""
    by_user = UserHistories.read(histories, articles, options.history_length)
    tables: list[pa.Table] = []
    times, contexts = [], []
    for block in blocks:
        block.require_filled(["user", "time", "candidates"])
        if by_user is None and "history" not in block.columns:
            _refuse_unread_histories(block, articles)
        first_number = 1 + sum(map(len, tables))
        tables.append(_parse_block(block, first_number, articles, by_user, options))
        times.append(block.with_columns({"time": block.columns["time"]}))
        contexts.append(context_columns(block, _unread_columns(block)))
    if not tables:
        raise InputError(f"{origin} is empty")
    if not options.drop_missing:
        articles.refuse_missing()
    facts = {
        "unit": block.origin.unit,
        "has_own_ids": "impression" in block.columns,
        "has_own_histories": by_user is not None or "history" in block.columns,
        "unread_columns": _unread_columns(block),
    }
    # All times are read at once, since any of them may show whether days or months come first.
    seconds = parse_times(concatenate(times)).astype("datetime64[s]")
    table = pa.concat_tables(tables).append_column("time", pa.array(seconds))
    for name, values in concatenate_columns(contexts).items():
        table = table.append_column(CONTEXT + name, [values])
    return table.replace_schema_metadata({"facts": json.dumps(facts)})


def with_impressions(catalogue: Log, table: pa.Table, origin: Origin, need_labels: bool) -> Log:
    """A log of these articles and the impressions that `parse_impressions` gave."""
    table, facts = table.combine_chunks(), json.loads(table.schema.metadata[b"facts"])
    columns: dict[str, pa.Array] = {name: table[name].chunk(0) for name in table.column_names}
    impressions = Impressions(
        ids=columns["id"],
        users=columns["user"],
        lines=columns["line"].to_numpy(),
        times=columns["time"].to_numpy(),
        history=Ragged.from_arrow(columns["history"]),
        full_history_lengths=columns["history_length"].to_numpy(),
        candidates=Ragged.from_arrow(columns["candidates"]),
        labels=Ragged.from_arrow(columns["labels"]),
        context={
            name.removeprefix(CONTEXT): cells.to_numpy()
            for name, cells in columns.items()
            if name.startswith(CONTEXT)
        },
    )
    unlabelled = np.flatnonzero(~table["labelled"].to_numpy())
    log = dataclasses.replace(
        catalogue,
        impressions=impressions,
        origins=(dataclasses.replace(origin, unit=facts["unit"]),),
        labelled=not len(unlabelled),
        has_own_ids=facts["has_own_ids"],
        has_own_histories=facts["has_own_histories"],
        dropped_clicks=int(columns["dropped_clicks"].to_numpy().sum()),
        dropped_candidates=int(columns["dropped_candidates"].to_numpy().sum()),
        unread_columns=tuple(facts["unread_columns"]),
    )
    if need_labels and len(unlabelled):
        cause = f"no labels ({len(unlabelled):,} of {len(table):,} impressions have none)"
        if origin.is_frame or log.unread_columns:
            cause += ", which belong in a column 'clicked' or 'labels'"
        raise log.error(unlabelled[0], f"{cause}; only `predict` takes such a log")
    return log


def _parse_block(
    block: Block,
    first_number: int,
    articles: ArticleIds,
    by_user: UserHistories | None,
    options: ParseOptions,
) -> pa.Table:
    users = block.ids("user")
    if "history" in block.columns:
        lists = as_lists(block.columns["history"])
        histories = Histories.of_lists(block, lists, articles, options.history_length)
    else:
        histories = by_user.of_impressions(block, users) if by_user else Histories.empty(len(block))
    if "impression" in block.columns:
        ids = block.ids("impression")
    else:
        ids = pa.array(first_number + np.arange(len(block))).cast(pa.string())
    candidates = read_candidates(block, articles, options.drop_missing)
    columns = {
        "id": ids,
        "user": users,
        "line": block.lines,
        "history": histories.latest.to_arrow(),
        "history_length": histories.lengths,
        "candidates": candidates.articles.to_arrow(),
        "labels": candidates.labels.to_arrow(),
        "labelled": candidates.labelled,
        "dropped_clicks": histories.dropped,
        "dropped_candidates": candidates.dropped,
    }
    return pa.table(columns)


def _unread_columns(block: Block) -> list[str]:
    return [name for name in block.columns if name not in (*IMPRESSION_NAMES, CANDIDATE_LINES)]


def _refuse_unread_histories(block: Block, articles: ArticleIds) -> None:
    """Refuses a column of article lists under an unknown name, which would be passed over."""
    sample = block.take(np.arange(0, len(block), max(1, len(block) // SAMPLED_ROWS)))
    for name in _unread_columns(block):
        with contextlib.suppress(pa.ArrowException):
            cells = sample.columns[name]
            words = pc.split_pattern_regex(
                as_text(as_lists(cells).flatten()), OTHER_SEPARATORS
            ).flatten()
            present = as_series(cells).dropna()
            if not len(words) or (
                len(words) <= len(present) and pd.api.types.is_scalar(present.iloc[0])
            ):
                continue
            is_article = articles.rows_of(words) != MISSING
            # Zeros and ones are flags, even where articles are numbered from 0.
            if is_article.mean() >= LEAST_ARTICLES and set(map(str, words.unique())) - {"0", "1"}:
                raise InputError(
                    f"{block.origin}: the column {name!r} holds lists of articles; name it "
                    "'history' if those are the user's earlier clicks, or else drop it"
                )
