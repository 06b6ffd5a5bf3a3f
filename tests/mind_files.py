"""Writes files in MIND's format, and reads them back as plain values."""

import json

from nnr_jax.data import synthetic
from nnr_jax.data.data import Data
from nnr_jax.data.readers import ParseOptions, read_log

TINY = synthetic.Spec(
    120, 40, users=60, articles=400, words=150, entities=30, topics=4, word_width=6
)


def news_row(name, title, category="news", abstract="", entities=()):
    return "\t".join([name, category, category, title, abstract, "", json.dumps(entities), "[]"])


def entity(name, offset, form, confidence=1.0):
    keys = ("WikidataId", "Confidence", "OccurrenceOffsets", "SurfaceForms")
    return dict(zip(keys, (name, confidence, [offset], [form]), strict=True))


def behavior_row(number, history, candidates, user="U1", time="11/9/2019 6:42:51 PM"):
    return "\t".join([str(number), user, time, history, candidates])


def write_files(path, files):
    path.mkdir(exist_ok=True, parents=True)
    for name, text in files.items():
        (path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_folder(path, news, behaviors):
    files = {"news.tsv": news, "behaviors.tsv": behaviors}
    return write_files(path, {name: "\n".join(rows) + "\n" for name, rows in files.items()})


def as_lists(rows):
    return [rows[index].tolist() for index in range(len(rows))]


def read(path, history_length=50, drop_missing=False, need_labels=True):
    return read_log(path, ParseOptions(history_length, drop_missing), need_labels=need_labels)


def splits_of(**paths):
    return Data.find(paths).logs(ParseOptions())


def impressions_of(log):
    """Each impression's user, time, history, candidates and labels, with articles as their ids."""
    table, ids = log.impressions, log.articles["id"].to_numpy(object)
    lists = [rows.with_values(ids[rows.values]) for rows in (table.history, table.candidates)]
    columns = (
        table.users.to_pylist(),
        table.times.tolist(),
        *map(as_lists, [*lists, table.labels]),
    )
    return list(zip(*columns, strict=True))
