"""Finds what two logs share, by content. Ids cannot tell: each of MIND's files counts from 1."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from nnr_jax.data.leaks import describe_leaking_histories
from nnr_jax.data.log import Log

SPLIT_NAMES = {"train": "training", "valid": "validation", "test": "test"}
# The splits that have a say in a run's weights.
SEEN_SPLITS = ("train", "valid")
CANDIDATES_PER_BLOCK = 1 << 22


@dataclasses.dataclass(frozen=True, repr=False)
class SeenLog:
    """What a run remembers of a log: its impressions' keys, and its first and last time."""

    keys: np.ndarray
    first: np.datetime64
    last: np.datetime64

    @classmethod
    def of(cls, log: Log) -> "SeenLog":
        times = log.impressions.times
        return cls(impression_keys(log), times.min(), times.max())

    def joined(self, other: "SeenLog") -> "SeenLog":
        """What is remembered of both logs."""
        keys = pd.unique(np.concatenate([self.keys, other.keys]))
        return SeenLog(keys, min(self.first, other.first), max(self.last, other.last))

    def __repr__(self) -> str:
        return f"SeenLog({len(self.keys):,} impressions, {self.first} to {self.last})"


def impression_keys(log: Log) -> np.ndarray:
    """A hash of each impression's user, minute and candidates, in whatever order those come."""
    impressions, hash_array = log.impressions, pd.util.hash_array
    users = impressions.users.dictionary_encode()
    keys = hash_array(users.dictionary.to_numpy(zero_copy_only=False))[users.indices.to_numpy()]
    keys = hash_array(keys + impressions.times.astype("datetime64[m]").astype(np.uint64))
    articles = hash_array(log.articles["id"].to_numpy(object))
    shown = impressions.candidates
    rows_per_block = max(1, CANDIDATES_PER_BLOCK * len(shown) // max(len(shown.values), 1))
    for start in range(0, len(shown), rows_per_block):
        block = shown.between(start, start + rows_per_block)
        totals = np.append(np.uint64(0), np.cumsum(articles[block.values]))
        keys[start : start + len(block)] += np.diff(totals[block.offsets])
    return keys


def describe_overlap(name: str, log: Log, seen: Mapping[str, SeenLog]) -> str | None:
    """A sentence on why a split's figures may be too good, or None if nothing says so.

    Args:
        name: The split that `log` serves as: "valid" or "test".
        log: The log that is scored.
        seen: The logs that the run learned from or chose by, under "train" and "valid".
    """
    keys, findings = pd.Index(impression_keys(log)), []
    of_all = f"of the {len(keys):,} {SPLIT_NAMES.get(name, name)} impressions"
    is_shared = {split: keys.isin(other.keys) for split, other in seen.items() if split != name}
    for split, shared in is_shared.items():
        if shared.any():
            findings.append(f"{shared.sum():,} {of_all} are also {SPLIT_NAMES[split]} impressions")
    if "train" in is_shared:
        earlier = (log.impressions.times < seen["train"].last) & ~is_shared["train"]
        if earlier.any():
            findings.append(f"{earlier.sum():,} {of_all} are earlier than the end of training")
    if leak := describe_leaking_histories(log):
        findings.append(f"in the {SPLIT_NAMES.get(name, name)} data, {leak}")
    return "; ".join(findings) or None


def reused_ids(one: Log, other: Log) -> int:
    """How many news ids stand for different articles in the two logs."""
    both = one.articles[["id", "title"]].merge(other.articles[["id", "title"]], on="id")
    return both["id"][both["title_x"] != both["title_y"]].nunique()
