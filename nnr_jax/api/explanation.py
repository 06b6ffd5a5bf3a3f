"""Why a user's candidate scored as it did."""

import dataclasses
import textwrap
from typing import Any

import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """`clicks` has a row per click, and `words` one per title word of the clicks and the candidate.

    `attention` is NaN where the model pools without it. Under late fusion, the clicks' `share`
    values sum to `score`.
    """

    candidate: str
    score: float
    clicks: pd.DataFrame
    words: pd.DataFrame

    def plot(self) -> Any:
        from nnr_jax.figures import styled

        return styled(self._draw)()

    def _draw(self) -> Any:
        from nnr_jax.figures import BLUE, Figure

        measure = "share" if "share" in self.clicks else "attention"
        titles = [it for _, it in self.words.groupby("position")]
        positions = [int(it["position"].iloc[0]) for it in titles]
        count = len(self.clicks)
        figure = Figure(figsize=(11, 1.2 + 0.28 * (count + 1)))
        text, bars = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
        widest = max([(it["word"].str.len() + 1.5).sum() for it in titles], default=1)
        for row, title in zip(positions, titles, strict=True):
            widths = title["word"].str.len() + 1.5
            shades = (title["attention"] / title["attention"].max()).fillna(0)
            for word, width, end, shade in zip(
                title["word"], widths, widths.cumsum(), shades, strict=True
            ):
                text.barh(row, width - 0.3, left=end - width, color=BLUE, alpha=0.6 * shade)
                text.text(
                    end - width / 2, row, word, ha="center", va="center", size=min(9, 950 / widest)
                )
        names = [textwrap.shorten(it, 24) for it in self.clicks["id"]]
        text.set_yticks(range(count + 1), [*names, "candidate"])
        text.set(
            xticks=[], xlim=(0, widest), ylim=(count + 0.6, -0.6), title="attention over words"
        )
        bars.barh(range(count), self.clicks[measure].fillna(0), color=BLUE)
        bars.set_title(f"{measure} (score {self.score:.2f})")
        return figure

    def __repr__(self) -> str:
        return f"{self.candidate} scores {self.score:.4f}\n{self.clicks.to_string(max_colwidth=60)}"
