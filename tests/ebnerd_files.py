"""Writes files with the columns and types of EB-NeRD's."""

import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

LOG_COLUMNS = ("impression_id", "user_id", "impression_time")
LOG_COLUMNS += ("article_ids_inview", "article_ids_clicked")
IDS, TIMES = pa.large_list(pa.int32()), pa.large_list(pa.timestamp("us"))
TYPES = dict.fromkeys(("article_ids_inview", "article_ids_clicked", "article_id_fixed"), IDS)
TYPES |= {"impression_time_fixed": TIMES, "user_id": pa.uint32(), "impression_id": pa.uint32()}


def write(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = {
        name: cells if isinstance(cells, pa.Array) else pa.array(cells, TYPES.get(name))
        for name, cells in columns.items()
        if cells is not None
    }
    pq.write_table(pa.table(arrays), path)


def converted(source, split, labelled=True):
    """A MIND folder in EB-NeRD's layout. Each impression is a user, with its own history."""
    read = {"sep": "\t", "header": None, "quoting": 3, "keep_default_na": False}
    news, log = (pd.read_csv(source / f"{name}.tsv", **read) for name in ("news", "behaviors"))
    articles = {
        "article_id": news[0].str[1:].astype(int),
        "title": news[3],
        "category_str": news[1],
    }
    write(split.parent / "articles.parquet", articles)
    clicks = [[int(word[1:]) for word in row.split()] for row in log[3]]
    times = [[datetime.datetime(2019, 1, 1)] * len(row) for row in clicks]
    write(
        split / "history.parquet",
        dict(
            zip(
                ("user_id", "article_id_fixed", "impression_time_fixed"),
                (log[0], clicks, times),
                strict=True,
            )
        ),
    )
    shown, clicked = (
        [[int(word[1:-2]) for word in row.split() if word[-1] in labels] for row in log[4]]
        for labels in ("01", "1")
    )
    times = pd.to_datetime(log[2], format="%m/%d/%Y %I:%M:%S %p")
    columns = (log[0], log[0], times, shown, clicked if labelled else None)
    write(split / "behaviors.parquet", dict(zip(LOG_COLUMNS, columns, strict=True)))
    return split
