import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, as_lists, tiny_config

import nnr_jax
from nnr_jax.data import synthetic
from nnr_jax.data.loaded import Reading
from nnr_jax.data.news import LAYOUT

ARTICLES = pd.DataFrame(
    {"id": [1, 2, 3, 4], "title": ["a b", None, "c", "d"], "size": [1, 2, 3, None]}
)


def log_of(*visits):
    """Each visit is a user, an hour, a clicked article and another one."""
    rows = [
        (user, pd.Timestamp("2024-05-01") + pd.Timedelta(hours=hour), article, article == click)
        for user, hour, click, other in visits
        for article in (click, other)
    ]
    return pd.DataFrame(rows, columns=["user", "time", "article", "clicked"])


LOG = log_of(("a", 5, 3, 4), ("a", 1, 1, 4), ("b", 2, 4, 1), ("a", 3, 2, 4), ("a", 30, 1, 2))


def read(articles, log, history_length=50, **others):
    data = nnr_jax.from_frames(articles, log, quiet=True, **others)
    return {name: it[0] for name, it in data.sources.read(history_length, False).items()}


def ids(folder, column):
    lists = getattr(folder.impressions, column)
    return as_lists(lists.with_values(folder.news["id"].to_numpy(object)[lists.values].astype(int)))


def test_histories_are_strictly_earlier_clicks_and_test_clicks_never_reach_training():
    simultaneous = pd.concat(
        [LOG.assign(impression=LOG.index // 2), log_of(("a", 3, 4, 1)).assign(impression=9)]
    )
    logs = read(ARTICLES, simultaneous, 3, test=log_of(("b", 0, 2, 3), ("b", 40, 3, 1)))
    assert ids(logs["train"], "history") == [[1, 2, 4], [], [], [1], [2, 4, 3], [1]]
    assert logs["train"].impressions.full_history_lengths[4] == 4
    assert ids(logs["test"], "history") == [[], [2, 4]]


def test_frames_of_minds_files_give_the_same_tables_as_the_files():
    root, config = synthetic.cached(TINY), tiny_config({"model": "naml"})
    options = {"sep": "\t", "quoting": 3}
    articles = pd.read_csv(root / "test/news.tsv", names=LAYOUT.columns, **options)
    names = ["impression", "user", "time", "history", "candidates"]
    train, test = (
        pd.read_csv(root / it / "behaviors.tsv", names=names, **options) for it in ("train", "test")
    )
    data = nnr_jax.from_frames(articles, train, test=test, word_vectors=config.data.word_vectors)
    for name, log in nnr_jax.prepare(config).logs.items():
        same = nnr_jax.prepare(config, data).logs[name]
        np.testing.assert_equal(same.articles.fields, log.articles.fields)
        for column in ("history", "candidates", "labels"):
            assert as_lists(getattr(same.impressions, column)) == as_lists(
                getattr(log.impressions, column)
            )


def test_lists_and_rows_and_the_types_of_ids_and_labels_read_alike():
    wide = LOG.groupby(["user", "time"], sort=False, as_index=False).agg(
        candidates=("article", list), labels=("clicked", list)
    )
    floats = LOG.astype({"article": float, "clicked": float, "user": "category"})
    zoned = LOG.assign(time=LOG["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    expected = read(ARTICLES, LOG)["train"]
    for log in (wide, floats, zoned, LOG.set_axis([7] * len(LOG))):
        found = read(ARTICLES, log)["train"]
        assert ids(found, "candidates") == ids(expected, "candidates")
        assert ids(found, "history") == ids(expected, "history")
        assert (found.impressions.times == expected.impressions.times).all()


@pytest.mark.parametrize(
    ("articles", "log", "cause"),
    [
        (ARTICLES.drop(columns="title"), LOG, "articles frame needs the columns title"),
        (ARTICLES.assign(id=[1, 2, 3, 1]), LOG, "row 3: 1 is a different article on row 0"),
        (ARTICLES[:3], LOG, "train frame, row 0: 4-0 is not in the articles frame"),
        (ARTICLES, LOG.assign(clicked=2), "row 0: the label '2' is not 0 or 1"),
        (ARTICLES, LOG.assign(user=None), "row 0: no user"),
        (ARTICLES, LOG.assign(time="soon"), "cannot read the time"),
        (ARTICLES, LOG.assign(time=5), "pandas.to_datetime"),
        (ARTICLES, LOG.assign(clicked=True), "no non-clicks"),
        (ARTICLES, LOG[:0], "empty"),
    ],
)
def test_bad_frames_are_refused_with_the_row(articles, log, cause):
    with pytest.raises(nnr_jax.InputError, match=cause):
        nnr_jax.from_frames(articles, log, quiet=True)


def test_training_impressions_in_the_test_frame_are_refused():
    with pytest.raises(nnr_jax.InputError, match="also in the train data"):
        nnr_jax.from_frames(ARTICLES, LOG, test=LOG[:2], quiet=True)


def test_fingerprints_follow_the_content():
    def prints(articles, log):
        return nnr_jax.from_frames(articles, log, quiet=True).fingerprints

    assert prints(ARTICLES, LOG) == prints(ARTICLES.copy(), LOG.copy())
    assert prints(ARTICLES, LOG) != prints(ARTICLES.assign(size=0), LOG)
    assert prints(ARTICLES, LOG) != prints(ARTICLES, LOG.assign(clicked=~LOG["clicked"]))


def test_a_folder_takes_numeric_columns_from_a_parquet_file(tmp_path):
    folder = shutil.copytree(synthetic.cached(TINY) / "train", tmp_path / "train")
    rows = [(f"N{number}", [number, 0.5]) for number in reversed(range(TINY.articles))]
    pd.DataFrame(rows, columns=["id", "vector"]).to_parquet(folder / "columns.parquet")
    log = (
        nnr_jax.load_data(train=folder, quiet=True).splits(Reading(50, False), print).logs["valid"]
    )
    assert log.columns["vector"].tolist() == [[int(it[1:]), 0.5] for it in log.news["id"]]
