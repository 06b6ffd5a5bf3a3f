"""Looks up the ids that a log mentions among its articles."""

import dataclasses
import functools
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.origin import Origin
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.text import as_ids
from nnr_jax.errors import InputError

MISSING = -1
# What people put between ids, where spaces belong.
OTHER_SEPARATORS = "[,;|]"
# Makes the error for a word, given its place among all the words of a block's lists.
WordError = Callable[[int | np.integer, str], InputError]


@dataclasses.dataclass
class ArticleIds:
    """The ids of a table of articles, and a count of the mentions of ids that it lacks."""

    ids: pa.Array
    origin: Origin
    mentions: int = 0
    missing: int = 0
    first_missing: InputError | None = None

    def rows_of(self, words: pa.Array) -> np.ndarray:
        """The row of each id, or `MISSING`."""
        if words.type != pa.string():
            return self._rows_of_any_form(words)
        rows = pc.index_in(words, self.ids).fill_null(MISSING).to_numpy()
        if len(others := np.flatnonzero(rows == MISSING)):
            rows = rows.copy()
            rows[others] = self._rows_of_any_form(words.take(others))
        return rows

    def drop_missing(self, listed: Ragged, words: pa.Array, error: WordError) -> Ragged:
        """The rows that `rows_of` found for these words. The others are counted."""
        found = listed.values != MISSING
        self.mentions += len(found)
        if found.all():
            return listed
        self.missing += int((~found).sum())
        if not self.first_missing:
            first = found.argmin()
            self._refuse_joined_ids(str(words[first]), functools.partial(error, first))
            self.first_missing = error(first, f"{words[first]} is not in {self.origin}")
        return listed.where(found)

    def refuse_missing(self) -> None:
        if self.first_missing:
            raise InputError(
                f"{self.first_missing}, nor are {self.missing / self.mentions:.1%} of the mentions "
                f"in the log ({self.missing:,}); use the articles that belong with it, or "
                f"{self.origin.advice('drop_missing=True')}"
            )

    def _refuse_joined_ids(self, word: str, error: Callable[[str], InputError]) -> None:
        """Refuses a word that is several ids, all of which `drop_missing` would lose."""
        parts = re.split(OTHER_SEPARATORS, word)
        if len(parts) > 1 and (self.rows_of(pa.array(parts)) != MISSING).any():
            raise error(f"{word!r} is not one id; give ids as a list, or with only spaces between")

    def _rows_of_any_form(self, words: pa.Array) -> np.ndarray:
        if not len(words):
            return np.zeros(0, np.int32)
        coded = words.dictionary_encode(null_encoding="encode")
        rows = pc.index_in(as_ids(coded.dictionary), self.ids).fill_null(MISSING).to_numpy()
        return rows[coded.indices.to_numpy()]
