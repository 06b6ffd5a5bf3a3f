"""The figures of the paper's Table 2."""

import functools
from pathlib import Path

import pandas as pd

from nnr_jax.reporting.cells import Cell

MEASURES = ("paper_auc", "paper_mrr", "paper_ndcg@5", "paper_ndcg@10")


@functools.cache
def table2() -> pd.DataFrame:
    """In percent, by split, model, fusion and objective. Late LSTUR is under both of its names."""
    rows = pd.read_csv(Path(__file__).with_name("table2.csv"), comment="#")
    shared = rows[(rows["model"] == "lstur_ini") & (rows["fusion"] == "late")]
    rows = pd.concat([rows, shared.assign(model="lstur_con")])
    return rows.set_index(["split", "model", "fusion", "objective"]).sort_index()


def published(cell: Cell) -> pd.Series | None:
    """Only for one of the paper's models, on data that has the very size of a MIND release."""
    config = cell.first.config
    key = (cell.context.get("mind_split"), cell.model, cell.fusion, cell.objective)
    is_changed = config.user.scorer or config.language_model.name
    is_the_papers = config.news.encoder == config.user.encoder == cell.model and not is_changed
    return table2().loc[key] if key[0] and is_the_papers and key in table2().index else None
