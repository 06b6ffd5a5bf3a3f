"""Which impressions train, validate and test."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nnr_jax.data.folder import Folder, merge, reused_ids, shared_impressions
from nnr_jax.errors import InputError

Note = Callable[[str], None]
# A last day with less than this share of an average earlier day is a sliver.
SLIVER = 0.1
HELD_OUT_SHARE = 0.1


def held_out(times: np.ndarray) -> np.ndarray:
    """Marks the last calendar day, or the last tenth where that day is all there is or a sliver."""
    days = times.astype("datetime64[D]")
    _, sizes = np.unique(days, return_counts=True)
    if len(sizes) > 1 and sizes[-1] >= SLIVER * sizes[:-1].mean():
        return days == days.max()
    count = max(1, round(HELD_OUT_SHARE * len(times)))
    return times >= np.sort(times)[-count]


def split(folders: Mapping[str, Sequence[Folder]], note: Note) -> dict[str, Folder]:
    """The logs under "train", "valid" and, if there is test data, "test"."""
    _compare(folders, note)
    logs = {name: merge(parts) for name, parts in folders.items()}
    for name, log in logs.items():
        describe_gaps(name, log, note)
    if "valid" not in logs:
        last = held_out(logs["train"].impressions.times)
        logs.update(valid=logs["train"].select(last), train=logs["train"].select(~last))
    evaluated = [name for name in ("valid", "test") if name in logs]
    train = for_training(logs["train"], note)
    return {"train": train, **{name: for_evaluation(name, logs[name], note) for name in evaluated}}


def for_training(log: Folder, note: Note) -> Folder:
    labels, with_history = log.impressions.labels, log.impressions.history.lengths > 0
    usable = with_history & log.impressions.has_both_classes()
    if not usable.any():
        cause = "no impression has a history, a click and a non-click"
        if not len(labels):
            cause = "the validation period takes every impression; set data.valid"
        elif labels.values.all():
            cause = "the log has no non-clicks, which training needs as negatives"
        raise InputError(f"{log}: nothing to train on in {log.files.log}: {cause}")
    kept = log.select(usable)
    note(
        f"{span('train', kept)}; skipped {(~with_history).sum():,} with no history and "
        f"{(with_history & ~usable).sum():,} without both a click and a non-click"
    )
    return kept


def for_evaluation(name: str, log: Folder, note: Note) -> Folder:
    one_class = ~log.impressions.has_both_classes()
    if one_class.all():
        raise InputError(
            f"{log}: no {name} impression in {log.files.log} has a click and a non-click"
        )
    left_out = f"; the metrics leave out {one_class.sum():,} with one class only"
    note(span(name, log) + (left_out if one_class.any() else ""))
    return log.select()


def span(name: str, log: Folder) -> str:
    times = log.impressions.times.astype("datetime64[m]")
    period = f"{times.min()} to {times.max()}".replace("T", " ")
    return f"{name}: {len(times):,} {'synthetic ' * log.synthetic}impressions, {period}"


def describe_gaps(name: str, log: Folder, note: Note) -> None:
    def blank(column: str, *forms: str) -> int:
        return log.news[column].str.strip().isin(["", *forms]).sum()

    gaps = {
        "empty histories": (log.impressions.history.lengths == 0).sum(),
        "empty titles": blank("title"),
        "empty abstracts": blank("abstract"),
        "titles without entities": blank("title_entities", "[]"),
        "missing clicks dropped": log.dropped_clicks,
        "missing candidates dropped": log.dropped_candidates,
    }
    counts = "".join(f", {count:,} {gap}" for gap, count in gaps.items() if count)
    note(f"{name} files: {len(log.news):,} articles{counts}")


def _compare(folders: Mapping[str, Sequence[Folder]], note: Note) -> None:
    named = [
        (name, folder) for name in ("train", "valid", "test") for folder in folders.get(name, ())
    ]
    for (name, one), (other_name, other) in itertools.combinations(named, 2):
        if len(rows := shared_impressions(one, other)):
            cause = (
                f"this {other_name} impression is also in the {name} data {one}, "
                f"as are {len(rows):,} of the {len(other.impressions):,} in all"
            )
            error = other.error(rows[0], cause)
            if name != "valid":
                raise error
            note(f"warning: {error}; the test figures will be too good")
        if count := reused_ids(one, other):
            note(
                f"{count:,} news ids stand for different articles in {one} and {other}; kept apart"
            )
