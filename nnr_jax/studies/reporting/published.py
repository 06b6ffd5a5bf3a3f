"""The figures of the paper's Table 2."""

import functools
from pathlib import Path

import pandas as pd

from nnr_jax.studies.cells import Cell

MEASURES = ("paper_auc", "paper_mrr", "paper_ndcg@5", "paper_ndcg@10")
SIGMOID = (
    "The published AUC passed through a sigmoid, which saturates on large scores and can give "
    "50.0; ours is on raw scores."
)
# With any of these, a run is not the paper's.
ADDITIONS = {
    "user.scorer",
    "language_model.name",
    "data.article_vectors",
    "train.init_from",
    "train.step",
}


@functools.cache
def table2() -> pd.DataFrame:
    """The table in percent, by split, model, fusion and objective. Late LSTUR has both names."""
    rows = pd.read_csv(Path(__file__).with_name("table2.csv"), comment="#")
    shared = rows[(rows["model"] == "lstur_ini") & (rows["fusion"] == "late")]
    rows = pd.concat([rows, shared.assign(model="lstur_con")])
    return rows.set_index(["split", "model", "fusion", "objective"]).sort_index()


def published(cell: Cell) -> pd.Series | None:
    """Table 2's row for one of the paper's models, on data of the very size of a MIND release."""
    used = cell.first.settings.in_effect
    key = (cell.context.get("mind_split"), cell.model, cell.fusion, cell.objective)
    protocol = (used["data.fraction"], used["train.negatives_from"], used["signals"])
    is_changed = not ADDITIONS.isdisjoint(used) or protocol != (1, "impression", "none")
    is_the_papers = used["news.encoder"] == used.get("user.encoder", cell.model) == cell.model
    return (
        table2().loc[key]
        if key[0] and is_the_papers and not is_changed and key in table2().index
        else None
    )
