"""A log whose articles are still text."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from nnr_jax.data.location import Origin
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.tables import MIND, FileNames, Impressions
from nnr_jax.data.tsv import line_error
from nnr_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Folder:
    """`news` is as in `news.tsv`, and `columns` are numeric. A merged log has several `roots`."""

    roots: tuple[Origin, ...]
    news: pd.DataFrame
    impressions: Impressions
    synthetic: bool = False
    dropped_clicks: int = 0
    dropped_candidates: int = 0
    columns: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    files: FileNames = MIND

    def __str__(self) -> str:
        return ", ".join(map(str, self.roots))

    def error(self, row: int | np.integer, cause: str) -> InputError:
        """Names the line of this impression."""
        return line_error(self.roots[0] / self.files.log, self.impressions.lines[row], cause)

    def select(self, chosen: np.ndarray | None = None) -> "Folder":
        """The impressions that the mask marks, with only the articles that they mention."""
        kept = self.impressions if chosen is None else self.impressions.take(np.flatnonzero(chosen))
        kept, mentioned = kept.compacted(len(self.news))
        columns = {name: values[mentioned] for name, values in self.columns.items()}
        return dataclasses.replace(
            self, news=self.news[mentioned], impressions=kept, columns=columns
        )


def assemble(
    root: Origin, articles: pa.Table, table: pa.Table, *, need_labels: bool, files: FileNames = MIND
) -> Folder:
    """From what `parse_news` and `impression_table` return."""
    columns: dict[str, pa.Array] = {name: table[name].chunk(0) for name in table.column_names}
    unlabelled = np.flatnonzero(~table["labelled"].to_numpy())
    if need_labels and len(unlabelled):
        raise line_error(
            root / files.log,
            columns["line"][unlabelled[0]].as_py(),
            f"no labels ({len(unlabelled):,} of {len(table):,} impressions have none); "
            "only `nnr-jax predict` takes such a log",
        )
    impressions = Impressions(
        ids=columns["id"],
        users=columns["user"],
        lines=columns["line"].to_numpy(),
        times=columns["time"].to_numpy(),
        history=Ragged.from_arrow(columns["history"]),
        full_history_lengths=columns["history_length"].to_numpy(),
        candidates=Ragged.from_arrow(columns["candidates"]),
        labels=Ragged.from_arrow(columns["labels"]),
    )
    return Folder(
        roots=(root,),
        news=articles.to_pandas(),
        impressions=impressions,
        files=files,
        dropped_clicks=int(columns["dropped_clicks"].to_numpy().sum()),
        dropped_candidates=int(columns["dropped_candidates"].to_numpy().sum()),
    )


def merge(folders: Sequence[Folder]) -> Folder:
    """Two rows are one article only if every column agrees: MIND's releases reuse ids."""
    if len(folders) == 1:
        return folders[0]
    news = pd.concat([folder.news for folder in folders], ignore_index=True)
    article_of = news.groupby(list(news.columns), sort=False).ngroup().to_numpy(np.int32)
    own_rows = np.split(article_of, np.cumsum([len(folder.news) for folder in folders[:-1]]))
    parts = [it.impressions.renumbered(rows) for it, rows in zip(folders, own_rows, strict=True)]
    firsts = ~news.duplicated().to_numpy()
    shared = set.intersection(*(set(folder.columns) for folder in folders))
    return Folder(
        roots=tuple(dict.fromkeys(root for folder in folders for root in folder.roots)),
        news=news[firsts],
        impressions=Impressions.concatenate(parts),
        synthetic=any(folder.synthetic for folder in folders),
        dropped_clicks=sum(folder.dropped_clicks for folder in folders),
        dropped_candidates=sum(folder.dropped_candidates for folder in folders),
        columns={n: np.concatenate([it.columns[n] for it in folders])[firsts] for n in shared},
        files=folders[0].files,
    )


def shared_impressions(one: Folder, other: Folder) -> np.ndarray:
    """The rows of `other` whose user, minute and candidates are those of an impression of `one`.

    Impression ids cannot tell: each of MIND's files counts from 1.
    """
    keys = [_visit_keys(folder.impressions) for folder in (one, other)]
    rows = [np.flatnonzero(pd.Index(own).isin(others)) for own, others in (keys, keys[::-1])]
    whole = []
    for folder, key, chosen in zip((one, other), keys, rows, strict=True):
        shown, total = folder.impressions.candidates.take(chosen), key[chosen]
        np.add.at(total, shown.owners(), _hashes(folder.news["id"].to_numpy(object))[shown.values])
        whole.append(total)
    return rows[1][np.isin(whole[1], whole[0])]


def reused_ids(one: Folder, other: Folder) -> int:
    """How many news ids stand for different articles in the two."""
    both = one.news[["id", "title"]].merge(other.news[["id", "title"]], on="id")
    return both["id"][both["title_x"] != both["title_y"]].nunique()


def _visit_keys(impressions: Impressions) -> np.ndarray:
    minutes = impressions.times.astype("datetime64[m]").astype(np.int64)
    return _hashes(impressions.users.to_numpy(zero_copy_only=False)) + _hashes(minutes)


def _hashes(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(values)
