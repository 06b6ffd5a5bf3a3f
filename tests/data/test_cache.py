"""What is kept between calls, and what it notices."""

import collections
import os
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest
from mind_files import TINY, behavior_row, impressions_of, news_row, read, write_files, write_folder

from nnr_jax.data import location, synthetic
from nnr_jax.data.data import Data
from nnr_jax.data.readers import ParseOptions, fingerprints, mind, registry
from nnr_jax.errors import InputError

NEWS = [news_row("N1", "One"), news_row("N2", "Two")]
GOOD = behavior_row(1, "N1", "N1-0 N2-1")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNR_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def settled(monkeypatch):
    """Lets the hashes of files that were only just written be remembered."""
    monkeypatch.setattr(location, "_hashes", {})
    monkeypatch.setattr(location, "FINE_TICK_SECONDS", -1)
    monkeypatch.setattr(location, "COARSE_TICK_SECONDS", -1)


def test_the_cache_serves_the_same_content_but_never_an_edit(tmp_path, monkeypatch):
    file = write_folder(tmp_path, NEWS, [GOOD]) / "behaviors.tsv"
    before, stamp = impressions_of(read(tmp_path)), file.stat()
    with monkeypatch.context() as patched:
        patched.setattr(mind, "read_delimited", None)
        assert impressions_of(read(tmp_path)) == before
    file.write_text(file.read_text().replace("N1-0 N2-1", "N1-1 N2-0"))
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert impressions_of(read(tmp_path))[0][4] == [True, False]


def zeroed(content):
    middle = len(content) // 2
    return content[:middle] + bytes(len(content[middle:][:1000])) + content[middle + 1000 :]


@pytest.mark.parametrize("damage", [zeroed, lambda content: content[:100], lambda _: b""])
def test_every_damaged_file_of_the_cache_is_rebuilt(damage, cache):
    def load():
        root = synthetic.cached(TINY)
        log = read(root / "train")
        return impressions_of(log), log.articles.values.tolist(), fingerprints(root / "train")

    expected = load()
    files = {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}
    assert {path.suffix for path in files} >= {".arrow", ".tsv", ".json"}
    for path, content in files.items():
        path.write_bytes(damage(content)[: len(content) - 1] + b"\0")
        assert load() == expected
        assert path.stat().st_size == len(content)


def test_a_damaged_hash_is_taken_again(cache, tmp_path, settled, monkeypatch):
    monkeypatch.setattr(location, "LARGE_FILE", 0)
    file = write_folder(tmp_path / "data", NEWS, [GOOD]) / "news.tsv"
    expected = location.fingerprint(file)
    (entry,) = (cache / "hashes").iterdir()
    entry.write_bytes(zeroed(entry.read_bytes()))
    location._hashes.clear()
    assert location.fingerprint(file) == expected


def test_racing_readers_give_the_right_result(cache):
    with ThreadPoolExecutor(4) as pool:
        logs = list(pool.map(lambda _: read(synthetic.cached(TINY) / "train"), range(4)))
    assert [impressions_of(log) for log in logs] == [impressions_of(logs[0])] * 4
    assert len(list((cache / "parsed").iterdir())) == 2


def test_each_file_is_hashed_once(cache, tmp_path, settled, monkeypatch):
    synthetic.generate(TINY, tmp_path / "data")
    counts, hash_file = collections.Counter(), location._hash
    monkeypatch.setattr(location, "_hash", lambda path: counts.update([path]) or hash_file(path))
    data = Data.find({"train": tmp_path / "data/train", "test": tmp_path / "data/test"})
    for use in (data.logs, data.given):
        use(ParseOptions())
    data.articles()
    assert {counts[path] for path in (tmp_path / "data").rglob("*.tsv")} == {1}


def test_data_refuses_files_that_changed_after_it_was_loaded(tmp_path):
    data = Data.find({"train": write_folder(tmp_path, NEWS, [GOOD])})
    data.given(ParseOptions())
    write_folder(tmp_path, NEWS, [GOOD, GOOD])
    with pytest.raises(InputError, match="have changed since they were loaded"):
        data.given(ParseOptions())


def test_the_catalogue_has_the_articles_that_no_impression_mentions(tmp_path):
    train = write_folder(tmp_path / "train", [*NEWS, news_row("N3", "Three")], [GOOD])
    test = write_folder(tmp_path / "test", [news_row("N1", "New"), NEWS[1]], [GOOD])
    articles = Data.find({"train": train, "test": test}).articles().articles
    assert articles.set_index("id")["title"].to_dict() == {"N1": "New", "N2": "Two", "N3": "Three"}


READER = """
import pandas as pd

from nnr_jax.data.readers import Reader, register_reader


class JsonReader(Reader):
    def files(self, folder):
        return {"articles": folder / "items.json", "impressions": folder / "views.json"}

    def articles(self, files):
        return pd.read_json(files["articles"]).assign(title="TITLE")

    def impressions(self, files):
        views = pd.read_json(files["impressions"])
        return [views[:1], views[1:]]


register_reader(JsonReader())
"""


def test_a_new_dataset_is_one_file_and_an_edit_of_that_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_readers", dict(registry._readers))
    view = '{"user": 7, "time": "2024-05-01", "history": [2], "article": %d, "clicked": %d}'
    files = {
        "items.json": '[{"id": 1}, {"id": 2}]',
        "views.json": f"[{view % (1, 1)}, {view % (2, 0)}]",
    }
    folder = write_files(tmp_path / "data", files)
    for title in ("Old", "New"):
        runpy.run_path(write_files(tmp_path, {"own.py": READER.replace("TITLE", title)}) / "own.py")
        log = read(folder)
        assert log.articles["title"].tolist() == [title, title]
        assert [row[2:] for row in impressions_of(log)] == [(["2"], ["1", "2"], [True, False])]
        assert registry.find_log(folder).version
