"""Scores a whole log with cached article vectors, and measures the ranking."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from nnr_jax import metrics
from nnr_jax.batching.batch import Batch
from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.batching.chunks import Chunks
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import Impressions
from nnr_jax.models.build import Params
from nnr_jax.models.recommender import Recommender

ARTICLES_PER_CHUNK = 512


def score_log(model: Recommender, params: Params, chunks: Chunks) -> Ragged:
    """A score for each candidate of each impression."""
    variables = model.variables_for(jax.device_put(params))
    news = encode_catalogue(model, variables, chunks.articles.catalogue)
    scores = [score_chunk(model, variables, news, batch) for batch in chunks.batches]
    return chunks.in_log_order(jax.device_get(scores))


@functools.partial(jax.jit, static_argnames="model")
def encode_catalogue(model: Recommender, variables: Params, catalogue: Catalogue) -> Any:
    def encode(fields: dict[str, Array]) -> Any:
        return model.apply(variables, fields, catalogue.frozen, method="encode_news")

    def encode_in_chunks(fields: dict[str, Any]) -> Any:
        rows = len(next(iter(fields.values())))
        count = -(-rows // ARTICLES_PER_CHUNK)
        shape = (count, -(-rows // count))
        chunks = {name: jnp.resize(ids, (*shape, ids.shape[1])) for name, ids in fields.items()}
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:rows], jax.lax.map(encode, chunks))

    return model.join([encode_in_chunks(fields) for fields in catalogue.groups])


@functools.partial(jax.jit, static_argnames="model")
def score_chunk(model: Recommender, variables: Params, news: Any, batch: Batch) -> Any:
    return model.apply(variables, news, batch, method="score")


def measure_impressions(scores: Ragged, impressions: Impressions) -> pd.DataFrame:
    """A row of metrics for each impression: NaN with one class only, or if a model diverged."""
    table = {name: np.full(len(scores), np.nan) for name in metrics.PER_IMPRESSION}
    # Lists are padded to a power of two, so that one long list does not widen the others.
    widths = 2 ** np.ceil(np.log2(scores.lengths.clip(min=1))).astype(int)
    for width in np.unique(widths) if np.isfinite(scores.values).all() else ():
        rows = np.flatnonzero(widths == width)
        listed, labels = scores.take(rows), impressions.labels.take(rows).padded(width)
        padded, mask = listed.padded(width), listed.mask(width)
        for name, metric in metrics.PER_IMPRESSION.items():
            table[name][rows] = metric(padded, labels, mask=mask)
    return pd.DataFrame(
        {
            "impression": impressions.ids.to_pandas(),
            "user": impressions.users.to_pandas(),
            "history_length": impressions.full_history_lengths,
            **table,
        }
    )


def summarize(table: pd.DataFrame, scores: Ragged, labels: Ragged) -> dict[str, float]:
    """Every metric of `metrics.METRICS`. All are NaN unless every score is finite."""
    if not np.isfinite(scores.values).all():
        return dict.fromkeys(metrics.METRICS, np.nan)
    in_paper = ((table["history_length"] > 0) & table["auc"].notna()).to_numpy()
    pooled = np.repeat(in_paper, scores.lengths)
    return {
        **{name: float(table[name].mean()) for name in metrics.OFFICIAL},
        "paper_auc": metrics.pooled_auc(scores.values, labels.values, mask=pooled),
        **{name: float(table[of][in_paper].mean()) for name, of in metrics.PAPER_MEANS.items()},
    }


def evaluate_log(
    model: Recommender, params: Params, chunks: Chunks, impressions: Impressions
) -> tuple[dict[str, float], pd.DataFrame]:
    scores = score_log(model, params, chunks)
    table = measure_impressions(scores, impressions)
    return summarize(table, scores, impressions.labels), table
