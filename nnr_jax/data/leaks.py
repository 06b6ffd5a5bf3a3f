"""Finds the faults of a log that would give away its clicks."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nnr_jax.data.log import Log
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import Impressions

# By how much the share of clicks that histories foretell may exceed that of non-clicks. People do
# read an article twice, but in MIND and EB-NeRD that is under 1% of the clicks.
MARKED_EXCESS, REFUSED_EXCESS = 0.05, 0.2
# The excess must also be this many standard errors, or a small log would show one by chance.
LEAST_STANDARD_ERRORS = 3.5
SAMPLED_IMPRESSIONS = 5_000
# The rows of one impression may be logged this far apart.
LONGEST_IMPRESSION = np.timedelta64(1, "h")


class _Foretold(NamedTuple):
    """The shares of clicks and of non-clicks that are in a history too early, and an example."""

    clicks: float
    non_clicks: float
    row: int
    article: str

    def __str__(self) -> str:
        return (
            f"{self.clicks:.0%} of the clicks are already in their own impression's history or an "
            f"earlier one, against {self.non_clicks:.0%} of the non-clicks"
        )


def refuse_leaking_histories(log: Log) -> None:
    """Refuses histories that hold their own impression's click, or later ones."""
    if found := _foretold(log, REFUSED_EXCESS):
        raise log.error(
            found.row,
            f"the user's history holds {found.article} before it is clicked, which leaks the "
            f"label: {found}; a history may hold only the clicks before its impression",
        )


def describe_leaking_histories(log: Log) -> str | None:
    """A sentence on histories that foretell more clicks than real ones do, or None."""
    found = _foretold(log, MARKED_EXCESS)
    return str(found) if found else None


def _foretold(log: Log, least_excess: float) -> _Foretold | None:
    if not log.has_own_histories:
        return None
    rows, users = _sample_users(log.impressions)
    sample = log.impressions.take(rows)
    # Most logs are cleared by a bound that ignores the times.
    clicked = pd.Index(_pairs(users, sample.candidates.where(sample.labels.values))).unique()
    if clicked.isin(_pairs(users, sample.history)).sum() <= least_excess * len(clicked):
        return None
    early, is_new = _early_candidates(sample, users)
    labels = sample.labels.values
    clicks, non_clicks = early[is_new & labels], early[is_new & ~labels]
    if not clicks.any() or not len(non_clicks):
        return None
    share = early[is_new].mean()
    error = np.sqrt(share * (1 - share) * (1 / len(clicks) + 1 / len(non_clicks)))
    if clicks.mean() - non_clicks.mean() <= max(least_excess, LEAST_STANDARD_ERRORS * error):
        return None
    example = np.argmax(early & is_new & labels)
    article = log.articles["id"].iloc[sample.candidates.values[example]]
    row = rows[sample.candidates.owners()[example]]
    return _Foretold(clicks.mean(), non_clicks.mean(), row, article)


def _sample_users(impressions: Impressions) -> tuple[np.ndarray, np.ndarray]:
    """The rows of every n-th user, which keeps the check quick, and those users as numbers."""
    users = impressions.users.dictionary_encode().indices.to_numpy().astype(np.int64)
    rows = np.flatnonzero(users % max(1, len(users) // SAMPLED_IMPRESSIONS) == 0)
    return rows, users[rows]


def _early_candidates(impressions: Impressions, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which candidates are in a history by then, and which the user has not clicked before."""
    seconds, shown = impressions.times.astype(np.int64), impressions.candidates

    def came_earlier(lists: Ragged) -> np.ndarray:
        first = pd.Series(seconds[lists.owners()]).groupby(_pairs(users, lists), sort=False).min()
        return first.reindex(_pairs(users, shown)).to_numpy() < seconds[shown.owners()]

    rows = np.arange(len(impressions))
    in_own = pd.Index(_pairs(rows, shown)).isin(_pairs(rows, impressions.history))
    clicked_before = came_earlier(shown.where(impressions.labels.values))
    return in_own | came_earlier(impressions.history), ~clicked_before


def _pairs(owners: np.ndarray, articles: Ragged) -> np.ndarray:
    """One number for each pair of a row's owner and one of its articles."""
    return (owners[articles.owners()] << 32) + articles.values


def divided_impressions(one: Log, other: Log) -> np.ndarray:
    """The rows of `other` that belong to an impression of `one`, as after a split by rows."""
    theirs = other.impressions
    left, right = _visits(one.impressions, near=theirs), _visits(theirs, near=one.impressions)
    if left.empty or right.empty:
        return np.zeros(0, int)
    visits = [pd.MultiIndex.from_frame(side[["user", "time"]]) for side in (left, right)]
    simultaneous = right["row"][visits[1].isin(visits[0])].to_numpy()
    if not (one.has_own_ids and other.has_own_ids):
        return simultaneous
    # Ids may have been given after the split. Then most times agree to the second.
    if len(simultaneous) > len(theirs) / 2 and (theirs.times.astype(np.int64) % 60).any():
        return simultaneous
    nearest = pd.merge_asof(
        right,
        left,
        "time",
        by=["user", "id"],
        tolerance=pd.Timedelta(LONGEST_IMPRESSION),
        direction="nearest",
    )
    return nearest["row_x"][nearest["row_y"].notna()].to_numpy()


def _visits(impressions: Impressions, near: Impressions) -> pd.DataFrame:
    """The user, id and time of the impressions in or about the period of `near`, by time."""
    start, end = near.times.min() - LONGEST_IMPRESSION, near.times.max() + LONGEST_IMPRESSION
    rows = np.flatnonzero((start <= impressions.times) & (impressions.times <= end))
    columns = {
        "row": rows,
        "user": impressions.users.take(rows).to_pandas(),
        "id": impressions.ids.take(rows).to_pandas(),
        "time": impressions.times[rows],
    }
    return pd.DataFrame(columns).sort_values("time", kind="stable")
