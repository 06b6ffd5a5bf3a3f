"""A log as tables of ids, which is what the data stage hands to the others."""

import dataclasses
from typing import Any

import numpy as np

from nnr_jax.data.ragged import Ragged
from nnr_jax.data.signals.lookup import LogSignals
from nnr_jax.data.tables import Impressions

# The first two ids of every vocabulary. Both read as a zero vector, but only padding is masked.
PADDING, UNKNOWN = 0, 1
FIRST_ID = 2


@dataclasses.dataclass(frozen=True, repr=False)
class EncodedArticles:
    """A row for each article.

    Attributes:
        ids: The articles' own ids.
        titles: Their titles, as text.
        categories: A number for each of the log's categories, for metrics.
        fields: Padded vocabulary ids for each field, and the numeric columns.
        frozen: For each vocabulary, the vectors of the ids past its trainable rows.
    """

    ids: np.ndarray
    titles: np.ndarray
    categories: np.ndarray
    fields: dict[str, np.ndarray]
    frozen: dict[str, Any]

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "EncodedArticles":
        fields = {name: table[rows] for name, table in self.fields.items()}
        return EncodedArticles(
            self.ids[rows], self.titles[rows], self.categories[rows], fields, self.frozen
        )

    def __repr__(self) -> str:
        return f"EncodedArticles({len(self):,} articles; fields: {', '.join(self.fields)})"


@dataclasses.dataclass(frozen=True, repr=False)
class EncodedLog:
    """Impressions and the articles that they mention, in the ids of a run's vocabularies.

    Attributes:
        articles: What the impressions' histories and candidates point to.
        impressions: What users were shown, and what they clicked.
        user_ids: Each impression's user, as a vocabulary id.
        pair_features: Numbers about each candidate of each impression, by name.
        submission_name: What the dataset's leaderboard calls the file in a submitted zip.
        signals: What was counted for its impressions, if the run has signals.
    """

    articles: EncodedArticles
    impressions: Impressions
    user_ids: np.ndarray
    pair_features: dict[str, Ragged]
    submission_name: str
    signals: LogSignals | None = None

    def with_signals(self, signals: LogSignals | None) -> "EncodedLog":
        return dataclasses.replace(self, signals=signals)

    def only(self, rows: np.ndarray) -> "EncodedLog":
        """These impressions, and no article that they do not mention."""
        kept, mentioned = self.impressions.take(rows).compacted(len(self.articles))
        features = {name: values.take(rows) for name, values in self.pair_features.items()}
        articles, signals = self.articles.take(mentioned), self.signals
        signals = signals.only(rows, mentioned) if signals else None
        return EncodedLog(
            articles, kept, self.user_ids[rows], features, self.submission_name, signals
        )

    def __repr__(self) -> str:
        return f"EncodedLog({len(self.impressions):,} impressions, {self.articles!r})"
