"""Works out signals: for all of a log's candidates at once, or for any few pairs."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nnr_jax.data.pair_features import count_among
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.signals.blocks import BLOCK, in_threads, into_blocks
from nnr_jax.data.signals.counting import Counter, Keys, Past, Tally
from nnr_jax.data.signals.spec import CATEGORY_MATCH, LIST_SIZE, SignalSpec

# Signals are logarithms and shares, for which half precision is enough.
DTYPE = np.float16
# A longer list, such as a whole catalogue, counts as this long.
LONGEST_LIST = 100


def signals_of_pairs(
    counter: Counter, spec: SignalSpec, names: Sequence[str], rows: np.ndarray, articles: np.ndarray
) -> np.ndarray:
    """The named signals of pairs of an asked impression and any article, `[pairs, names]`."""
    table = np.empty((len(rows), len(names)), DTYPE)
    for by, columns, own in _families(spec, names):
        if by:
            tally = counter.timeline.tally_for(by, counter.codes["user"][rows])
            table[:, columns] = _counted(counter, spec, own, tally, rows, articles)
        else:
            table[:, columns] = _of_impressions(counter, own, rows, articles)
    return table


def signals_of_lists(
    counter: Counter, spec: SignalSpec, names: Sequence[str], lists: Ragged
) -> np.ndarray:
    """The same for a list of articles for each asked impression, in little time and memory."""
    table, owners = np.empty((len(lists.values), len(names)), DTYPE), lists.owners()

    def fill_counted(by: Keys, columns: slice, own: Sequence[str]) -> None:
        counted, asked, count = into_blocks(counter, lists, "user" if "user" in by else by[0])

        def fill(block: int) -> None:
            tally = counter.timeline.tally(by, counted[block])
            places = asked[block]
            rows, articles = owners[places], lists.values[places]
            # Searches in order run several times as fast.
            stamps = counter.first_stamps(by, rows, articles) + counter.moments_before(0)[rows]
            order = np.argsort(stamps)
            found = _counted(counter, spec, own, tally, rows[order], articles[order])
            table[places[order], columns] = found

        in_threads(fill, range(count))

    def fill_own(columns: slice, own: Sequence[str], start: int) -> None:
        places = slice(start, start + BLOCK)
        table[places, columns] = _of_impressions(counter, own, owners[places], lists.values[places])

    for by, columns, own in _families(spec, names):
        if by:
            fill_counted(by, columns, own)
        else:
            in_threads(functools.partial(fill_own, columns, own), range(0, len(table), BLOCK))
    return table


def list_means(table: np.ndarray, lists: Ragged) -> np.ndarray:
    """Each list's mean of each signal. Sums of halves are exact in fp64, whatever their order."""
    means = np.zeros((len(lists), table.shape[1]), np.float32)
    filled = np.flatnonzero(lists.lengths)

    def fill(rows: np.ndarray) -> None:
        starts, end = lists.offsets[rows], lists.offsets[rows[-1] + 1]
        sums = np.add.reduceat(table[starts[0] : end].astype(np.float64), starts - starts[0])
        means[rows] = sums / lists.lengths[rows, None]

    blocks = np.array_split(filled, 1 + table.size // BLOCK)
    in_threads(fill, [rows for rows in blocks if len(rows)])
    return means


def _families(spec: SignalSpec, names: Sequence[str]) -> Iterator[tuple[Keys, slice, list[str]]]:
    """Each run of signals that are counted by the same keys: those, its columns and its names."""
    start = 0
    for by, run in itertools.groupby(names, lambda name: _keys_of(spec, name)):
        own = list(run)
        yield by, slice(start, start + len(own)), own
        start += len(own)


def _keys_of(spec: SignalSpec, name: str) -> Keys:
    return spec.counted[name].by if name in spec.counted else ()


def _counted(
    counter: Counter,
    spec: SignalSpec,
    names: Sequence[str],
    tally: Tally,
    rows: np.ndarray,
    articles: np.ndarray,
) -> np.ndarray:
    past = Past(counter, tally, _keys_of(spec, names[0]), rows, articles)
    return np.stack([spec.counted[name].formula(past) for name in names], axis=1, dtype=DTYPE)


def _of_impressions(
    counter: Counter, names: Sequence[str], rows: np.ndarray, articles: np.ndarray
) -> np.ndarray:
    """The signals that need no earlier impression."""
    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    history = counter.history.take(rows[firsts])
    shown = Ragged(counter.categories[articles], np.append(firsts, len(rows)))
    matches = count_among(history.with_values(counter.categories[history.values]), shown)
    values = {
        LIST_SIZE: np.log(counter.asked.shown.lengths[rows].clip(1, LONGEST_LIST)),
        CATEGORY_MATCH: matches / counter.history.lengths[rows].clip(min=1),
    }
    return np.stack([values[name] for name in names], axis=1, dtype=DTYPE)
