"""What signals are counted from: who was shown what and when, without any text."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd

from nnr_jax.data.context import require_context
from nnr_jax.data.log import Log
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import concatenate_columns

PUBLISHED = "published_time"


@dataclasses.dataclass(frozen=True, repr=False)
class Events:
    """Impressions in any order. Users and articles go by hashes, which hold from log to log.

    Attributes:
        times: When each impression was shown, in Unix seconds.
        visits: For each impression, its "user" and its context columns.
        articles: For each article, its "article", "category", "subcategory" and `PUBLISHED`.
        shown: Each impression's candidates, as rows of `articles`.
        clicked: Whether each of those was clicked. All are False if the labels are withheld.
    """

    times: np.ndarray
    visits: dict[str, np.ndarray]
    articles: dict[str, np.ndarray]
    shown: Ragged
    clicked: np.ndarray

    @classmethod
    def of(cls, log: Log, context: Iterable[str] = (), *, with_clicks: bool = False) -> Self:
        """A log's impressions, with these of its context columns."""
        impressions, users = log.impressions, log.impressions.users.dictionary_encode()
        visits = {"user": hashed(users.dictionary.to_pylist())[users.indices.to_numpy()]}
        labels = impressions.labels.values
        return cls(
            times=impressions.times.astype("datetime64[s]").astype(np.int64),
            visits=visits | {name: require_context(log, name) for name in context},
            articles=article_keys(log),
            shown=impressions.candidates,
            clicked=labels if with_clicks else np.zeros(len(labels), bool),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts := [part for part in parts if len(part)] or parts[:1]) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.articles["article"]) for part in parts)]).tolist()
        shown = [part.shown.values + start for part, start in zip(parts, starts, strict=False)]
        lengths = np.concatenate([part.shown.lengths for part in parts])
        return cls(
            times=np.concatenate([part.times for part in parts]),
            visits=concatenate_columns([part.visits for part in parts]),
            articles=concatenate_columns([part.articles for part in parts]),
            shown=Ragged.from_lengths(np.concatenate(shown), lengths),
            clicked=np.concatenate([part.clicked for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.times)

    def where(self, chosen: np.ndarray) -> Self:
        """The impressions that a mask marks."""
        if chosen.all():
            return self
        kept = np.repeat(chosen, self.shown.lengths)
        return dataclasses.replace(
            self,
            times=self.times[chosen],
            visits={name: values[chosen] for name, values in self.visits.items()},
            shown=Ragged.from_lengths(self.shown.values[kept], self.shown.lengths[chosen]),
            clicked=self.clicked[kept],
        )

    def after(self, earlier: Self) -> Self:
        """These impressions, preceded by those of `earlier` that came before the first of them."""
        return self.concatenate([earlier.where(earlier.times < self.times.min()), self])

    def updated(self, new: Self) -> Self:
        """These impressions and the new ones, which replace any of the same user and second."""
        is_near = np.isin(self.times, new.times, kind="sort")
        known = pd.MultiIndex.from_arrays([self.visits["user"][is_near], self.times[is_near]])
        is_replaced = np.zeros(len(self), bool)
        is_replaced[is_near] = known.isin(
            pd.MultiIndex.from_arrays([new.visits["user"], new.times])
        )
        return self.concatenate([self.where(~is_replaced), new])

    def arrays(self) -> dict[str, np.ndarray]:
        """The whole content, by name."""
        return {
            "times": self.times,
            **{f"visits.{name}": values for name, values in self.visits.items()},
            **{f"articles.{name}": values for name, values in self.articles.items()},
            "shown": self.shown.values,
            "offsets": self.shown.offsets,
            "clicked": self.clicked,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The events that `arrays` gave."""
        visits, articles = (
            {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            for prefix in ("visits.", "articles.")
        )
        shown = Ragged(arrays["shown"], arrays["offsets"])
        return cls(arrays["times"], visits, articles, shown, arrays["clicked"])

    def __repr__(self) -> str:
        return f"Events({len(self):,} impressions)"


def article_keys(log: Log) -> dict[str, np.ndarray]:
    """What `Events.articles` holds for a log's articles."""
    articles = log.articles
    published = log.columns.get(PUBLISHED, np.full((len(articles), 1), np.nan, np.float32))
    return {
        # The title too, since MIND's releases reuse ids.
        "article": hashed(articles["id"] + "\t" + articles["title"]),
        "category": hashed(articles["category"]),
        "subcategory": hashed(articles["subcategory"]),
        PUBLISHED: published[:, 0],
    }


def hashed(texts: Iterable[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(texts, object))
