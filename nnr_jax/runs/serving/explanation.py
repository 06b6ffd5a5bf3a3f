"""Why a user's candidate scored as it did."""

import dataclasses
import functools
import textwrap
from typing import Any

import jax
import numpy as np
import pandas as pd

from nnr_jax.batching.batch import Batch
from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.data.text import tokenize
from nnr_jax.models import DotProduct, LateFusion
from nnr_jax.models.build import Params
from nnr_jax.models.recommender import Recommender
from nnr_jax.runs.serving.index import Request, one_user
from nnr_jax.runs.serving.recent import ListSignals
from nnr_jax.runs.trained import TrainedModel


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """What a model attended to when it scored one candidate. `Ranker.explain` makes one.

    Attributes:
        candidate: The candidate's id.
        score: Its score.
        clicks: A row for each click, with its `attention`. Under late fusion with the dot product,
            the clicks' values of `share` sum to the score, as it is before any head.
        words: A row for each title word of the clicks and the candidate, with its `attention`.
            That is NaN where the model pools without attention.
        signals: A row for each signal, with its `value`, its `list_mean`, and what it `added` to
            the score against a candidate at those means. None for a model without signals.
    """

    candidate: str
    score: float
    clicks: pd.DataFrame
    words: pd.DataFrame
    signals: pd.DataFrame | None = None

    def plot(self) -> Any:
        """A figure of the attention over each title's words, beside that over the clicks.

        Below those is what any signals added.
        """
        from nnr_jax.figures import styled

        return styled(self._draw)()

    def _draw(self) -> Any:
        from nnr_jax.figures import BLUE, Figure

        measure = "share" if "share" in self.clicks else "attention"
        titles = [title for _, title in self.words.groupby("position")]
        positions = [int(title["position"].iloc[0]) for title in titles]
        count = len(self.clicks)
        heights = [1.2 + 0.28 * (count + 1)]
        heights += [] if self.signals is None else [0.8 + 0.2 * len(self.signals)]
        figure = Figure(figsize=(11, sum(heights)))
        grid = figure.add_gridspec(len(heights), 2, height_ratios=heights, width_ratios=(4, 1))
        text = figure.add_subplot(grid[0, 0])
        bars = figure.add_subplot(grid[0, 1], sharey=text)
        bars.tick_params(labelleft=False)
        if self.signals is not None:
            added, axes = self.signals["added"].sort_values(), figure.add_subplot(grid[1, :])
            axes.barh(added.index, added, color=BLUE)
            axes.set_title("added by each signal")
        widest = max([(title["word"].str.len() + 1.5).sum() for title in titles], default=1)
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
        names = [textwrap.shorten(name, 24) for name in self.clicks["id"]]
        text.set_yticks(range(count + 1), [*names, "candidate"])
        text.set(
            xticks=[], xlim=(0, widest), ylim=(count + 0.6, -0.6), title="attention over words"
        )
        bars.barh(range(count), self.clicks[measure].fillna(0), color=BLUE)
        bars.set_title(f"{measure} (score {self.score:.2f})")
        return figure

    def __repr__(self) -> str:
        tables = [table for table in (self.clicks, self.signals) if table is not None]
        texts = (table.to_string(max_colwidth=60) for table in tables)
        return "\n".join([f"{self.candidate} scores {self.score:.4f}", *texts])


def explain(
    run: TrainedModel,
    params: Params,
    request: Request,
    numbers: np.ndarray,
    articles: pd.DataFrame,
    catalogue: Catalogue,
    signals: ListSignals,
) -> Explanation:
    """Explains the last of these articles, which follows the clicks and has these `signals`.

    Articles with equal `numbers` are one.
    """
    model, fields, count = run.recommender, run.experiment.fields, len(articles) - 1
    length, items = run.experiment.grouping.history_length, np.arange(count + 1)
    batch = one_user(model, length, request, numbers[:-1], numbers, items, signals.take(0 * items))
    scored, sown = _trace(model, params, catalogue, batch._replace(articles=(items,)))

    over_words = attention_weights(sown, "news_encoder", (count + 1, fields.title_length))
    words = [
        (position, articles["id"][position], word, weight)
        for position, title in enumerate(articles["title"])
        for word, weight in zip(
            tokenize(title, fields.split_unspaced), over_words[position], strict=False
        )
    ]
    over_clicks = attention_weights(sown, "user_encoder", (1, length))[-1, :count]
    table = articles[["id", "title"]][:count].assign(attention=over_clicks)
    if (type(model.parts.user), type(model.parts.scorer)) == (LateFusion, DotProduct):
        vectors = np.asarray(scored.candidates, np.float32)
        table["share"] = vectors[:count] @ vectors[count] / max(count, 1)
    by_word = pd.DataFrame(words, columns=["position", "id", "word", "attention"])
    return Explanation(articles["id"][count], float(scored.scores[count]), table, by_word)


@functools.partial(jax.jit, static_argnames="model")
def _trace(model: Recommender, params: Params, catalogue: Catalogue, batch: Batch) -> Any:
    return model.apply(model.variables_for(params), catalogue, batch, mutable=["intermediates"])


def attention_weights(sown: Any, part: str, shape: tuple[int, int]) -> np.ndarray:
    """The weights that a part has sown over this many steps: the title's, if there is a choice."""
    leaves = jax.tree.leaves_with_path(sown.get("intermediates", {}).get(part, {}))
    found = {
        jax.tree_util.keystr(path): weights
        for path, weights in leaves
        if weights.shape[1:] == shape[1:]
    }
    path = max(found, key=lambda path: "title" in path, default=None)
    return np.asarray(found[path], np.float32) if path else np.full(shape, np.nan)
