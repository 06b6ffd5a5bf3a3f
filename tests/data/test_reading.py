"""Files as people really have them."""

import csv
import io
import os
import random
import re
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pandas as pd
import pytest
from helpers import as_lists, behavior_row, entity, load, news_row, write_folder

from nnr_jax.data import mind, tsv
from nnr_jax.data.fields import Fields
from nnr_jax.data.folder import merge
from nnr_jax.data.mind import read_folder
from nnr_jax.errors import InputError
from nnr_jax.evaluation import measure_impressions

TITLES = [
    '"Unclosed quote',
    "NA",
    "null",
    'He said "no", twice',
    "Žluťoučký 東京 नमस्ते",
    "",
    "a\u2028b",
]
NEWS_HEADER = (
    "News ID\tCategory\tSubCategory\tTitle\tAbstract\tURL\tTitle Entities\tAbstract Entities"
)
BEHAVIORS_HEADER = "impression_id\tuser_id\ttimestamp\thistory\timpressions"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def mind_time(time):
    return f"{time.month}/{time.day}/{time.year} {time.hour % 12 or 12}:{time:%M:%S %p}"


def random_log(seed, time_as=mind_time):
    """The text of both files, and what reading them must give."""
    draw = random.Random(seed)
    ids = [
        draw.choice(["N{}", "doc-{}-1", "a-b-{}", "{}", "é{}"]).format(n)
        for n in range(len(TITLES))
    ]
    titles = draw.sample(TITLES, len(TITLES))
    news = [
        news_row(name, title, entities=[entity("Q1", 0, "He")] * draw.randrange(2))
        for name, title in zip(ids, titles, strict=True)
    ]
    behaviors, expected = [], []
    for number in range(draw.randint(3, 12)):
        history = draw.choices(range(len(ids)), k=draw.randrange(9))
        shown = draw.sample(range(len(ids)), draw.randint(1, 5))
        labels = [draw.random() < 0.4 for _ in shown]
        time = datetime(2019, 11, 13) - timedelta(minutes=draw.randrange(5000) if number else 0)
        name = draw.choice(["{}", "imp-{}", "00{}"]).format(number)
        candidates = " ".join(f"{ids[n]}-{label:d}" for n, label in zip(shown, labels, strict=True))
        clicks = " ".join(ids[n] for n in history)
        behaviors.append(behavior_row(name, clicks, candidates, f"U{number}", time_as(time)))
        expected.append((name, f"U{number}", time, history[-5:], shown, labels))
    files = {"news.tsv": "\n".join(news) + "\n", "behaviors.tsv": "\n".join(behaviors) + "\n"}
    return files, ([row.split("\t") for row in news], expected)


def contents(path, **options):
    folder = read_folder(path, 5, **options)
    log = folder.impressions
    lists = map(as_lists, (log.history, log.candidates, log.labels))
    rows = zip(log.ids.to_pylist(), log.users.to_pylist(), log.times.tolist(), *lists, strict=True)
    return folder.news.values.tolist(), list(rows)


def write(path, files):
    path.mkdir(exist_ok=True, parents=True)
    for name, text in files.items():
        (path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def resaved(text, **options):
    rows = [line.split("\t") for line in text.split("\n")[:-1]]
    return pd.DataFrame(rows).to_csv(sep="\t", **options)


def with_header(name, text):
    return f"{NEWS_HEADER if name == 'news.tsv' else BEHAVIORS_HEADER}\n{text}"


FORMS = {
    "clean": lambda _, text: text,
    "crlf": lambda _, text: text.replace("\n", "\r\n"),
    "bom": lambda _, text: "\ufeff" + text,
    "blank lines": lambda _, text: "\n" + text.replace("\n", "\n\n\t\t\n"),
    "no final newline": lambda _, text: text[:-1],
    "header": with_header,
    "empty extra columns": lambda _, text: text.replace("\n", "\t\t\n"),
    "repeated news": lambda name, text: text * 2 if name == "news.tsv" else text,
    "pandas": lambda _, text: resaved(text),
    "pandas without header": lambda _, text: resaved(text, header=False),
    "pandas without index": lambda _, text: resaved(text, index=False),
    "all quoted": lambda name, text: (
        "\ufeff"
        + resaved(
            with_header(name, text),
            header=False,
            index=False,
            quoting=csv.QUOTE_ALL,
            lineterminator="\r\n",
        )
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_log_reads_the_same_however_it_was_saved(form, tmp_path, monkeypatch):
    monkeypatch.setattr(tsv, "BLOCK_CHARACTERS", 200)
    for seed in range(8):
        files, expected = random_log(seed)
        assert (
            contents(write(tmp_path, {n: FORMS[form](n, t) for n, t in files.items()})) == expected
        )


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%SZ",
        "%m/%d/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d/%m/%Y %I:%M:%S %p",
        "%d.%m.%Y %H:%M",
    ],
)
def test_times_in_other_forms(form, tmp_path):
    files, expected = random_log(0, lambda time: time.strftime(form))
    assert contents(write(tmp_path, files)) == expected


@pytest.mark.parametrize("wrapper", ["", "MINDsmall_train/"])
def test_zips_and_wrapping_folders(wrapper, tmp_path):
    files, expected = random_log(1)
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._news.tsv", "")
        for name, text in files.items():
            archive.writestr(wrapper + name, text)
    write(tmp_path / "folder" / wrapper, files)
    assert contents(tmp_path / "log.zip") == contents(tmp_path / "folder") == expected
    assert mind.fingerprints(tmp_path / "log.zip") == mind.fingerprints(tmp_path / "folder")


def test_unlabelled_ids_may_end_like_labels(tmp_path):
    news = [news_row(name, name) for name in ("a-1", "b-0", "c")]
    folder = write_folder(
        tmp_path, news, [behavior_row(1, "", "b-0 a-1"), behavior_row(2, "", "c a-1")]
    )
    assert [row[4] for row in contents(folder, need_labels=False)[1]] == [[1, 0], [2, 0]]


def test_damage_anywhere_gives_a_result_or_a_clear_error(tmp_path):
    refused = 0
    for seed in range(150):
        draw, (files, _) = random.Random(seed), random_log(seed)
        name = draw.choice(list(files))
        data, at = files[name].encode(), draw.randrange(len(files[name]))
        damage = draw.choice([b"", b"\t", b"\n", b'"', b"-", b" ", b"\xff", b"\0", b"9" * 30])
        files[name] = data[:at] + damage + data[at + draw.randrange(4) :]
        try:
            _, rows = contents(write(tmp_path, files))
            assert all(len(shown) == len(labels) for *_, shown, labels in rows)
        except InputError as error:
            assert re.match(r".*\.tsv, line \d+: [^\n]+$", str(error))
            refused += 1
    assert 50 < refused < 150


NEWS = [news_row("N1", "One"), news_row("N2", "Two")]
GOOD = behavior_row(1, "N1", "N1-0 N2-1")


@pytest.mark.parametrize(
    ("news", "behaviors", "message"),
    [
        (
            [*NEWS, "N3\tnews"],
            [GOOD],
            r"news.tsv, line 3: expected 8 tab-separated columns, found 2",
        ),
        (NEWS, [GOOD, "", GOOD + "\tx"], r"behaviors.tsv, line 3: expected 5 .* found 6"),
        (
            NEWS,
            [GOOD, behavior_row(2, "", "N1-0 N2-2")],
            r"line 2: N2-2 has a label other than 0 or 1",
        ),
        (NEWS, [behavior_row(2, "", "N1--1 N2-1")], r"line 1: N1--1 has a label other than"),
        (NEWS, [behavior_row(2, "", "N1 N2-1")], r"line 1: N2-1 has a label, but not every"),
        (NEWS, [GOOD, behavior_row(2, "", "N1 N2")], r"line 2: no labels \(1 of 2"),
        (
            NEWS,
            [GOOD, behavior_row(2, "", "N1-0", time="soon")],
            r"line 2: cannot read the time 'soon'",
        ),
        (NEWS, [behavior_row(2, "", "N1-0", time="")], r"line 1: cannot read the time ''"),
        (NEWS, [behavior_row(2, "", "N1-0", time="09/11/2019 18:42")], r"line 1: .* is ambiguous"),
        ([NEWS[0], NEWS[1][:-1]], [GOOD], r"news.tsv, line 2: broken JSON in abstract_entities"),
        ([news_row("N1", "", entities=[{}])], [GOOD], r"line 1: an entity .* has no 'WikidataId'"),
        ([*NEWS, news_row("N1", "Other")], [GOOD], r"line 3: N1 is a different article on line 1"),
        ([LFS], [GOOD], r"news.tsv, line 1: a Git LFS pointer"),
        (
            NEWS,
            [behavior_row(1, "N1 N7", "N8-0 N2-1")],
            r"line 1: N7 is not in news.tsv.* 50.0%.*drop_missing",
        ),
        (
            NEWS,
            [behavior_row(1, "", "N1-0 " * 10_001)],
            r"line 1: 10,001 candidates; the limit is 10,000",
        ),
        (NEWS, [behavior_row(1, "N1 " * 700_000, "N1-0")], r"line 1: longer than the limit"),
        (NEWS, ["user\tid\thistory\ttime\timpressions", GOOD], r"line 1: the columns must be"),
        (NEWS, [], r"behaviors.tsv is empty"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_bad_files_get_the_file_the_line_and_the_cause(news, behaviors, message, command, tmp_path):
    folder = write_folder(tmp_path / "data", news, behaviors)
    arguments = (f"--config.data.train={folder}", "--workdir", tmp_path / "run")
    status, _, errors = command("train", "--config=nrms", *arguments)
    assert (status, errors.count("\n")) == (2, 1)
    assert re.search(message, errors), errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1), ("utf-16-le", 1)])
def test_other_encodings_are_refused(encoding, line, tmp_path):
    news = f"{NEWS[0]}\n{news_row('N2', 'Café')}\n".encode(encoding)
    with pytest.raises(InputError, match=f"news.tsv, line {line}: the text is not UTF-8"):
        contents(write(tmp_path, {"news.tsv": news, "behaviors.tsv": GOOD}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-40], "damaged or truncated zip"),
        (lambda data: data[:60] + bytes(9) + data[69:], "damaged or truncated zip"),
        (lambda _: LFS.encode(), "Git LFS pointer"),
    ],
)
def test_broken_zips_are_refused(damage, cause, tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in random_log(0)[0].items():
            archive.writestr(name, text)
    with pytest.raises(InputError, match=rf"log\.zip.*{cause}"):
        contents(write(tmp_path, {"log.zip": damage(buffer.getvalue())}) / "log.zip")


def test_missing_ids_are_dropped_only_on_request(tmp_path):
    write_folder(tmp_path, NEWS, [behavior_row(1, "N7 N1", "N8-1 N1-0 N2-1")])
    assert contents(tmp_path, drop_missing=True)[1][0][3:] == ([0], [0, 1], [False, True])
    with pytest.raises(InputError, match="N7 is not in"):
        contents(tmp_path)


def test_a_log_without_non_clicks_is_refused(tmp_path):
    rows = [behavior_row(n, "N1", "N2-1", time=f"11/{n}/2019 1:00:00 AM") for n in (1, 2)]
    with pytest.raises(InputError, match="the log has no non-clicks"):
        load({"train": write_folder(tmp_path, NEWS, rows)}, Fields(("title",)))


def test_training_impressions_in_the_test_data_are_refused(tmp_path):
    renumbered = [behavior_row(1, "N1", "N2-1"), behavior_row(7, "N1", "N2-1 N1-0")]
    paths = {
        "train": write_folder(tmp_path / "train", NEWS, [GOOD]),
        "test": write_folder(tmp_path / "test", NEWS[::-1], renumbered),
    }
    with pytest.raises(
        InputError, match=r"test/behaviors.tsv, line 2: .* also in the train .* 1 of the 2"
    ):
        load(paths, Fields(("title",)))


def test_merged_folders_keep_their_own_articles(tmp_path):
    one = write_folder(tmp_path / "one", NEWS, [GOOD])
    other = write_folder(tmp_path / "other", [NEWS[1], news_row("N1", "New")], [GOOD])
    merged = merge([read_folder(one, 5), read_folder(other, 5)])
    assert merged.news["title"].tolist() == ["One", "Two", "New"]
    assert as_lists(merged.impressions.candidates) == [[0, 1], [2, 1]]


def test_the_cache_serves_the_same_content_but_never_an_edit(tmp_path, monkeypatch):
    file = write_folder(tmp_path, NEWS, [GOOD]) / "behaviors.tsv"
    before, stamp = contents(tmp_path), file.stat()
    with monkeypatch.context() as patched:
        patched.setattr(mind, "parse_behaviors", None)
        assert contents(tmp_path) == before
    file.write_text(file.read_text().replace("N1-0 N2-1", "N1-1 N2-0"))
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert contents(tmp_path)[1][0][5] == [True, False]


def test_racing_readers_and_a_damaged_cache_give_the_right_result(tmp_path, monkeypatch):
    monkeypatch.setenv("NNR_JAX_CACHE", str(tmp_path / "cache"))
    files, expected = random_log(3)
    folder = write(tmp_path / "data", files)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(contents, [folder] * 8)) == [expected] * 8
    entries = list((tmp_path / "cache/parsed").iterdir())
    assert len(entries) == 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert contents(folder) == expected


def test_one_long_row_does_not_inflate_the_others(tmp_path):
    rows = [behavior_row(n, "N1", "N1-0 N2-1") for n in range(5000)]
    write_folder(tmp_path, NEWS, [*rows, behavior_row(0, "N1 " * 50_000, "N1-0 N2-1 " * 5000)])
    tracemalloc.start()
    log = read_folder(tmp_path, 50).impressions
    table = measure_impressions(log.candidates.with_values(log.candidates.values * 1.0), log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (table["auc"] == 1).all()
    assert peak < 20e6  # Padding every row to the long one would take 400 MB.
