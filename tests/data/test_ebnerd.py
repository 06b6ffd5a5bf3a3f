import datetime
import shutil

import pandas as pd
import pyarrow as pa
import pytest
from ebnerd_files import converted, write
from mind_files import TINY, as_lists, impressions_of, read

from nnr_jax.data import synthetic
from nnr_jax.data.readers import parquet, read_articles
from nnr_jax.errors import InputError


def day(number):
    return datetime.datetime(2023, 5, number, 7)


ARTICLES = {
    "article_id": [9000001, 9000002, 9000003, 9000004],
    "title": ["Regn over Fyn og Fynshav", "Sejr i Århus", "Ny bro", None],
    "subtitle": ["Vådt", "", None, "Fyn"],
    "category_str": ["vejr", "sport", "nyheder", "vejr"],
    "subcategory": [[7, 8], [], None, [7]],
    "ner_clusters": [["Fyn", "DMI"], ["Århus"], [], None],
    "published_time": [day(1)] * 4,
    "total_pageviews": [5, 6, 7, 8],
}
HISTORY = {
    "user_id": [11, 12],
    "article_id_fixed": [[9000003, 9000001, 9000002], [9000004]],
    "impression_time_fixed": [[day(2), day(3), day(4)], [day(2)]],
}
LOG = {
    "impression_id": [5, 0, 0],
    "user_id": [12, 11, 13],
    "impression_time": [day(18), day(19), day(20)],
    "article_ids_inview": [[9000002, 9000001, 9000003], [9000004, 9000003], [9000001, 9000002]],
    # The real log repeats some clicks.
    "article_ids_clicked": [[9000003, 9000002, 9000003], [9000003], []],
}


def bundle(root, articles=(), history=(), log=()):
    write(root / "articles.parquet", ARTICLES | dict(articles))
    write(root / "train/history.parquet", HISTORY | dict(history))
    write(root / "train/behaviors.parquet", LOG | dict(log))
    return root / "train"


def content(path, **options):
    parsed = read(path, 2, **options)
    log, ids = parsed.impressions, parsed.articles["id"].str[-1].astype(int).to_numpy()
    return {
        "ids": log.ids.to_pylist(),
        "users": log.users.to_pylist(),
        "times": log.times.tolist(),
        "history": as_lists(log.history.with_values(ids[log.history.values])),
        "lengths": log.full_history_lengths.tolist(),
        "shown": as_lists(log.candidates.with_values(ids[log.candidates.values])),
        "labels": as_lists(log.labels),
    }


CLEAN = {
    "ids": ["5", "0", "0"],
    "users": ["12", "11", "13"],
    "times": LOG["impression_time"],
    "history": [[4], [1, 2], []],
    "lengths": [1, 3, 0],
    "shown": [[2, 1, 3], [4, 3], [1, 2]],
    "labels": [[True, False, True], [False, True], [False, False]],
}


@pytest.mark.parametrize("block", [1, 100])
def test_a_split_reads_into_the_same_tables(block, tmp_path, monkeypatch):
    monkeypatch.setenv("NNR_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(parquet, "ROWS_PER_BLOCK", block)
    assert content(bundle(tmp_path)) == CLEAN


def test_articles_get_minds_columns_and_nothing_from_the_future(tmp_path):
    catalogue = read_articles(bundle(tmp_path).parent)
    news = catalogue.articles
    assert news["title"].tolist() == [*ARTICLES["title"][:3], ""]
    assert news["abstract"].tolist() == ["Vådt", "", "", "Fyn"]
    assert news["category"].tolist() == ARTICLES["category_str"]
    assert news["subcategory"].tolist() == ["7", "", "", "7"]
    found = [[(named.id, named.offsets) for named in cell] for cell in news["title_entities"]]
    assert found == [[("Fyn", (10,))], [("Århus", (7,))], [], []]
    assert list(catalogue.columns) == ["published_time"]


def resaved_by_pandas(root):
    for path in root.rglob("*.parquet"):
        frame = pd.read_parquet(path)
        frame.set_axis(frame.index[::-1] + 7).to_parquet(path)
    return root / "train"


def zipped(root):
    return root.parent / shutil.make_archive(root, "zip", root.parent, root.name)


def as_text(cells):
    return pa.array([[str(cell) for cell in row] for row in cells])


@pytest.mark.parametrize(
    ("changes", "save"),
    [
        ({}, resaved_by_pandas),
        ({}, lambda root: root),
        ({}, zipped),
        ({}, lambda root: zipped(root) / "bundle/train"),
        ({"log": {"article_ids_inview": as_text(LOG["article_ids_inview"])}}, None),
        ({"log": {"user_id": pa.array([12.0, 11.0, 13.0])}}, None),
        ({"articles": {"article_id": [float(cell) for cell in ARTICLES["article_id"]]}}, None),
        (
            {"history": {n: [row[::-1] for row in HISTORY[n]] for n in HISTORY if "fixed" in n}},
            None,
        ),
    ],
)
def test_files_as_users_save_them_read_like_the_clean_ones(changes, save, tmp_path):
    split = bundle(tmp_path / "bundle", **changes)
    assert content(save(split.parent) if save else split) == CLEAN


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"log": {"article_ids_inview": None}}, "needs the columns article_ids_inview"),
        ({"log": {"article_ids_inview": pa.array(["[1 2]"] * 3)}}, "must hold lists"),
        ({"log": {"impression_time": [1, 2, 3]}}, "the times are bare numbers"),
        ({"log": {"user_id": [12, None, 13]}}, "row 1: no user_id"),
        ({"log": {"article_ids_clicked": None}}, "no labels"),
        ({"log": {"article_ids_clicked": [[], [9000001], []]}}, "row 1: 9000001 is clicked but"),
        (
            {"log": {"impression_time": [day(18), day(3), day(20)]}},
            "row 1: the user's history runs",
        ),
        ({"history": {"user_id": [11, 11]}}, "row 1: the user 11 has a history already"),
        (
            {"history": {"impression_time_fixed": [[day(2)], [day(2)]]}},
            "row 0: .* differ in length",
        ),
        ({"history": {"article_id_fixed": [[1, 2, 3], [9000004]]}}, "row 0: 1 is not in articles"),
        ({"articles": {"article_id": [9000001] * 4}}, "is a different article on row 0"),
    ],
)
def test_a_fault_is_named(changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        content(bundle(tmp_path, **changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root: (root / "articles.parquet").unlink(), "has no articles.parquet"),
        (lambda root: (root / "train/history.parquet").unlink(), "has no history.parquet"),
        (lambda root: (root / "train/history.parquet").write_text("PAR1"), "not a whole Parquet"),
        (lambda root: shutil.copytree(root / "train", root / "validation"), "train, validation"),
    ],
)
def test_a_wrong_layout_is_named(damage, cause, tmp_path):
    damage(bundle(tmp_path).parent)
    with pytest.raises(InputError, match=cause):
        content(tmp_path)


def test_missing_articles_can_be_dropped(tmp_path):
    split = bundle(tmp_path, articles={name: cells[1:] for name, cells in ARTICLES.items()})
    found = content(split, drop_missing=True)
    assert (found["history"], found["shown"]) == ([[4], [3, 2], []], [[2, 3], [4, 3], [2]])
    assert found["labels"] == [[True, True], [False, True], [False]]


def test_the_same_log_gives_the_same_tables_as_in_minds_format(tmp_path):
    source = synthetic.cached(TINY) / "train"
    mind, log = read(source), read(converted(source, tmp_path / "train"))
    assert log.submission_name == "predictions.txt"
    for ours, theirs in zip(impressions_of(log), impressions_of(mind), strict=True):
        _, time, history, shown, labels = ours
        assert (time, labels) == (theirs[1], theirs[4])
        assert [f"N{name}" for name in history + shown] == theirs[2] + theirs[3]
