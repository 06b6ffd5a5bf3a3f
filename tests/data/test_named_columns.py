"""Files with a header, as pandas writes them."""

import numpy as np
import pandas as pd
import pytest
from mind_files import entity, impressions_of, read

from nnr_jax.data.data import from_frames
from nnr_jax.data.readers import ParseOptions, delimited, read_articles
from nnr_jax.errors import InputError

ARTICLES = pd.DataFrame(
    {
        "id": ["N1", "N2", "N3"],
        "category": ["news", "sport", "news"],
        "abstract": ['He said "no"', "", "a\tb\n\nc; d"],
        "title_entities": [[entity("Q1", 0, "Rain")], [], []],
        "score_1": [0.5, 2, 3],
        "author": ["A", "B", "C"],
        "title": ["Rain,\nthen sun", '"Cup"\tfinal', "NA"],
    }
)
WIDE = pd.DataFrame(
    {
        "user": [10.0, 11.0],
        "time": pd.to_datetime(["2024-05-01 10:00:05", "2024-05-02 11:30:00"]),
        "history": [["N3", "N1"], []],
        "candidates": [["N1", "N2"], ["N3", "N2"]],
        "labels": [[0, 1], [1, 0]],
        "device": ["phone", "a\nb"],
    }
)
LOGS = {
    "lists": WIDE,
    "rows": WIDE.explode(["candidates", "labels"]).rename(
        columns={"candidates": "news_id", "labels": "clicked"}
    ),
    "text": WIDE.drop(columns=["history", "candidates", "labels"]).assign(
        clicked_news=["N3 N1", ""], impressions=["N1-0 N2-1", "N3-1 N2-0"]
    ),
}
WRITERS = {
    "tsv": lambda frame, stem: frame.to_csv(f"{stem}.tsv", sep="\t", index=False),
    "tsv with index": lambda frame, stem: frame.to_csv(f"{stem}.tsv", sep="\t"),
    "csv": lambda frame, stem: frame.to_csv(f"{stem}.csv"),
    "csv.gz": lambda frame, stem: frame.to_csv(f"{stem}.csv.gz", index=False),
    "semicolons": lambda frame, stem: frame.to_csv(f"{stem}.csv", sep=";", lineterminator="\r\n"),
    "parquet": lambda frame, stem: frame.to_parquet(f"{stem}.parquet"),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("log", LOGS)
@pytest.mark.parametrize("block", [1, 1000])
def test_saved_frames_read_like_the_frames(writer, log, block, tmp_path, monkeypatch):
    monkeypatch.setenv("NNR_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    expected = from_frames(ARTICLES, WIDE, quiet=True).given(ParseOptions())
    for save in (lambda frame: frame, lambda frame: frame.iloc[:, ::-1].rename(columns=str.title)):
        WRITERS[writer](save(ARTICLES), tmp_path / "news")
        WRITERS[writer](save(LOGS[log]), tmp_path / "behaviors")
        found = read(tmp_path)
        pd.testing.assert_frame_equal(found.articles, expected.articles)
        assert found.articles["title"].tolist() == ARTICLES["title"].tolist()
        assert impressions_of(found) == impressions_of(expected)
        assert [values.ravel().tolist() for values in found.columns.values()] == [[0.5, 2, 3]]
        assert [name.lower() for name in found.unread_columns] == ["device"]


def test_a_folder_takes_numeric_columns_from_a_parquet_file(tmp_path):
    WRITERS["tsv"](ARTICLES, tmp_path / "news")
    WRITERS["tsv"](WIDE, tmp_path / "behaviors")
    vectors = pd.DataFrame(
        {"id": ["N3", "N9", "N2", "N1"], "vector": [[3, 0], [9, 0], [2, 0], [1, 0]]}
    )
    vectors.to_parquet(tmp_path / "columns.parquet")
    assert read(tmp_path).columns["vector"].tolist() == [[1, 0], [2, 0], [3, 0]]


@pytest.mark.parametrize("writer", ["csv", "parquet"])
def test_an_index_of_ids_and_arrays_of_entities_survive_saving(writer, tmp_path):
    columns = {"title": "New York rain", "title_entities": [np.array(["New York", "Q2"])] * 2}
    WRITERS[writer](pd.DataFrame(columns, pd.RangeIndex(7, 9, name="id")), tmp_path / "news")
    articles = read_articles(tmp_path).articles
    assert articles["id"].tolist() == ["7", "8"]
    assert [named.id for named in articles["title_entities"][1]] == ["New York", "Q2"]


def test_ids_of_a_nested_type_are_refused(tmp_path):
    WRITERS["parquet"](ARTICLES, tmp_path / "news")
    WRITERS["parquet"](WIDE.assign(user=[[1], [2]]), tmp_path / "behaviors")
    with pytest.raises(InputError, match="a type that ids cannot have"):
        read(tmp_path)
