"""Reads what impressions showed and what was clicked, in each form that labels come in."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.ragged import Ragged
from nnr_jax.data.readers.article_ids import MISSING, ArticleIds, WordError
from nnr_jax.data.readers.blocks import Block, as_lists, is_missing, list_lengths
from nnr_jax.data.text import as_ids, as_text

MAX_CANDIDATES = 10_000
# The column in which a log with a row for each shown article keeps each candidate's line.
CANDIDATE_LINES = "candidate lines"
LABELS = {"0": False, "1": True, "false": False, "true": True}


class Candidates(NamedTuple):
    """A block's candidates and labels, which impressions have labels, and what was dropped."""

    articles: Ragged
    labels: Ragged
    labelled: np.ndarray
    dropped: np.ndarray


def read_candidates(block: Block, articles: ArticleIds, drop_missing: bool) -> Candidates:
    """Reads the candidates and their labels: a list, the clicked ids, or suffixes as in N1-1."""
    lists = as_lists(block.columns["candidates"])
    words, counts = lists.flatten(), list_lengths(lists)
    if (too_long := counts > MAX_CANDIDATES).any():
        row = too_long.argmax()
        raise block.error(row, f"{counts[row]:,} candidates; the limit is {MAX_CANDIDATES:,}")
    error = word_error(block, counts, CANDIDATE_LINES)
    if "labels" in block.columns and not is_missing(block.columns["labels"]).all():
        rows, labelled = articles.rows_of(words), np.ones(len(block), bool)
        labels = _listed_labels(block, counts, error)
    elif "clicked_ids" in block.columns:
        rows, labelled = articles.rows_of(words), ~is_missing(block.columns["clicked_ids"])
        labels = _labels_by_id(block, words, counts, drop_missing)
    else:
        words = as_text(words)
        rows, labelled = _without_suffixes(words, counts, articles, error)
        labels = _ends_with(words, "-1") & np.repeat(labelled, counts)
    listed = Ragged.from_lengths(rows, counts)
    kept = articles.drop_missing(listed, words, error)
    labels = labels if kept is listed else labels[rows != MISSING]
    return Candidates(kept, kept.with_values(labels), labelled, counts - kept.lengths)


def word_error(block: Block, counts: np.ndarray, lines: str | None = None) -> WordError:
    """Names the line of a word in lists of these lengths. The column `lines` may hold it."""
    if lines in block.columns:
        own_lines = block.columns[lines].flatten()
        return lambda word, cause: block.origin.error(own_lines[word].as_py(), cause)
    return lambda word, cause: block.error(np.searchsorted(counts.cumsum(), word, "right"), cause)


def parse_labels(words: pa.Array) -> pd.Series:
    """Each label as True or False, or as missing if it is neither."""
    coded = as_text(words).dictionary_encode()
    meanings = as_ids(coded.dictionary).to_pandas().str.lower().map(LABELS).astype("boolean")
    return meanings.take(coded.indices.to_numpy())


def _listed_labels(block: Block, counts: np.ndarray, error: WordError) -> np.ndarray:
    lists = as_lists(block.columns["labels"])
    if (uneven := list_lengths(lists) != counts).any():
        raise block.error(uneven.argmax(), "there must be one label for each candidate")
    labels = parse_labels(lists.flatten())
    if labels.isna().any():
        word = labels.isna().to_numpy().argmax()
        raise error(word, f"the label '{lists.flatten()[word]}' is not 0 or 1")
    return labels.to_numpy(bool)


def _labels_by_id(
    block: Block, words: pa.Array, counts: np.ndarray, drop_missing: bool
) -> np.ndarray:
    lists = as_lists(block.columns["clicked_ids"])
    clicks, click_counts = lists.flatten(), list_lengths(lists)
    if not (pa.types.is_integer(words.type) and clicks.type == words.type):
        words, clicks = as_ids(words), as_ids(clicks)
    coded = pa.concat_arrays([words, clicks]).dictionary_encode(null_encoding="encode")
    owners = np.repeat(np.tile(np.arange(len(block)), 2), np.append(counts, click_counts))
    keys = owners * len(coded.dictionary) + coded.indices.to_numpy()
    shown, clicked = map(pd.Index, np.split(keys, [len(words)]))
    labels = shown.isin(clicked)
    if not drop_missing and (unseen := ~clicked.isin(shown[labels])).any():
        raise word_error(block, click_counts)(
            unseen.argmax(),
            f"{clicks[unseen.argmax()]} is clicked but not in view; to pass over such clicks, "
            f"{block.origin.advice('drop_missing=True')}",
        )
    return labels


def _without_suffixes(
    words: pa.Array, counts: np.ndarray, articles: ArticleIds, error: WordError
) -> tuple[np.ndarray, np.ndarray]:
    """The articles' rows, and which impressions have labels. An id may itself end in -0 or -1."""
    suffixed = _ends_with(words, "-0") | _ends_with(words, "-1")
    stems = np.full(len(words), MISSING, np.int32)
    if suffixed.any():
        stems = np.where(suffixed, articles.rows_of(pc.utf8_slice_codeunits(words, 0, -2)), stems)
    if (stems != MISSING).all():
        return stems, np.ones(len(counts), bool)
    as_is = articles.rows_of(words)
    has_label = suffixed & ((stems != MISSING) | (as_is == MISSING))
    labelled = Ragged.from_lengths(stems, counts).count(has_label) == counts
    unknown = np.flatnonzero((stems == MISSING) & (as_is == MISSING))
    before_hyphen = pc.replace_substring_regex(words.take(unknown), "--?[^-]*$", "")
    if len(mislabelled := unknown[articles.rows_of(before_hyphen) != MISSING]):
        raise error(mislabelled[0], f"{words[mislabelled[0]]} has a label other than 0 or 1")
    in_labelled = np.repeat(labelled, counts)
    if len(mixed := np.flatnonzero(~in_labelled & (as_is == MISSING) & (stems != MISSING))):
        raise error(mixed[0], f"{words[mixed[0]]} has a label, but not every candidate does")
    return np.where(in_labelled, stems, as_is), labelled


def _ends_with(words: pa.Array, suffix: str) -> np.ndarray:
    return pc.ends_with(words, suffix).to_numpy(zero_copy_only=False)
