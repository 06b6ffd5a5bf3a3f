"""MIND's files as people really have them."""

import csv
import gzip
import io
import random
import re
import shutil
import tracemalloc
import zipfile
from datetime import datetime, timedelta

import pandas as pd
import pytest
from mind_files import as_lists, behavior_row, entity, news_row, read, write_files, write_folder

from nnr_jax.data.log import merge
from nnr_jax.data.readers import delimited, fingerprints, input_files
from nnr_jax.data.text import Entity
from nnr_jax.errors import InputError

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


def parsed_row(line):
    *texts, in_title, _ = line.split("\t")
    return [*texts, () if in_title == "[]" else (Entity("Q1", 1.0, (0,), ("He",)),), ()]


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
    return files, (list(map(parsed_row, news)), expected)


def contents(path, **options):
    parsed = read(path, 5, **options)
    log = parsed.impressions
    lists = map(as_lists, (log.history, log.candidates, log.labels))
    rows = zip(log.ids.to_pylist(), log.users.to_pylist(), log.times.tolist(), *lists, strict=True)
    return parsed.articles.values.tolist(), list(rows)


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
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 200)
    for seed in range(8):
        files, expected = random_log(seed)
        assert (
            contents(write_files(tmp_path, {n: FORMS[form](n, t) for n, t in files.items()}))
            == expected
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
    assert contents(write_files(tmp_path, files)) == expected


@pytest.mark.parametrize("wrapper", ["", "MINDsmall_train/"])
def test_zips_and_wrapping_folders(wrapper, tmp_path):
    files, expected = random_log(1)
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._news.tsv", "")
        for name, text in files.items():
            archive.writestr(wrapper + name, text)
    write_files(tmp_path / "folder" / wrapper, files)
    assert contents(tmp_path / "log.zip") == contents(tmp_path / "folder") == expected
    assert fingerprints(tmp_path / "log.zip") == fingerprints(tmp_path / "folder")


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
            _, rows = contents(write_files(tmp_path, files))
            assert all(len(shown) == len(labels) for *_, shown, labels in rows)
        except InputError as error:
            assert re.match(r".*\.tsv(, line \d+)?: [^\n]+$", str(error))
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
        (NEWS, ["id\tuser\ttime\tshown", "1\tU1\t2024-05-01\tN1-1"], r"needs .* it has: id, user"),
        (NEWS, ["user\ttime\tcandidates", "U1\t2024-05-01\tN1-1"], r"needs a column 'history'"),
        (["id\ttitle\ttitle", "N1\ta\tb"], [GOOD], r"line 1: two columns are named 'title'"),
        (["id\ttitle", 'N1\t"a\nb"', 'N2\t"c\td"\te'], [GOOD], r"line 4: expected 2 .* found 3"),
        (["id\ttitle", 'N1\t"a\nb"', 'N2\t"cut'], [GOOD], r"line 4: broken quoting"),
        (["My news\t\t", *NEWS], [GOOD], r"line 1: this line stands above the table"),
        (NEWS, ["a\tb", BEHAVIORS_HEADER, GOOD], r"line 1: this line stands above the table"),
        ([*NEWS, news_row("", "Total")], [GOOD], r"line 3: no id"),
        (NEWS, [], r"behaviors.tsv is empty"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_bad_files_get_the_file_the_line_and_the_cause(news, behaviors, message, tmp_path):
    with pytest.raises(InputError, match=message) as raised:
        read(write_folder(tmp_path, news, behaviors))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1), ("utf-16-le", 1)])
def test_other_encodings_are_refused(encoding, line, tmp_path):
    news = f"{NEWS[0]}\n{news_row('N2', 'Café')}\n".encode(encoding)
    with pytest.raises(InputError, match=f"news.tsv, line {line}: the text is not UTF-8"):
        contents(write_files(tmp_path, {"news.tsv": news, "behaviors.tsv": GOOD}))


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
        contents(write_files(tmp_path, {"log.zip": damage(buffer.getvalue())}) / "log.zip")


def test_missing_ids_are_dropped_only_on_request(tmp_path):
    write_folder(tmp_path, NEWS, [behavior_row(1, "N7 N1", "N8-1 N1-0 N2-1")])
    assert contents(tmp_path, drop_missing=True)[1][0][3:] == ([0], [0, 1], [False, True])
    with pytest.raises(InputError, match="N7 is not in"):
        contents(tmp_path)


def test_merged_folders_keep_their_own_articles(tmp_path):
    one = write_folder(tmp_path / "one", NEWS, [GOOD])
    other = write_folder(tmp_path / "other", [NEWS[1], news_row("N1", "New")], [GOOD])
    merged = merge([read(one, 5), read(other, 5)])
    assert merged.articles["title"].tolist() == ["One", "Two", "New"]
    assert as_lists(merged.impressions.candidates) == [[0, 1], [2, 1]]


def test_the_latest_clicks_are_kept_oldest_first(tmp_path):
    news = [news_row(f"N{n}", "x") for n in range(5)]
    log = read(write_folder(tmp_path, news, [behavior_row(1, "N4 N3 N0 N2", "N1-1")]), 3)
    assert as_lists(log.impressions.history) == [[3, 0, 2]]


def test_quotes_that_mind_leaves_open_never_join_lines(tmp_path):
    titles = ['"Opens here', 'closes there"']
    news = [news_row(f"N{number}", title) for number, title in enumerate(titles, 1)]
    assert read(write_folder(tmp_path, news, [GOOD])).articles["title"].tolist() == titles


def test_compressed_files_read_like_plain_ones(tmp_path):
    files, expected = random_log(2)
    packed = {f"{name.upper()}.gz": gzip.compress(text.encode()) for name, text in files.items()}
    assert contents(write_files(tmp_path, packed)) == expected


def test_the_input_of_a_folder_in_a_zip_is_the_zip(tmp_path):
    write_folder(tmp_path / "bundle/test", NEWS, [GOOD])
    shutil.make_archive(tmp_path / "bundle", "zip", tmp_path / "bundle")
    assert input_files(tmp_path / "bundle.zip/test") == [tmp_path / "bundle.zip"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("log.tar.gz", r"is a \.tar archive, .* unpack it"),
        ("log", r"has no behaviors\.tsv.*it holds: articles\.csv, clicks\.csv\. Name the files"),
        (
            "log.zip",
            r"has no behaviors\.tsv.*it holds: articles\.csv, clicks\.csv\. Name the files",
        ),
        ("log.zip/train", r"has no train; it holds: articles\.csv, clicks\.csv"),
        ("log/clicks.csv", r"give the folder that holds it"),
    ],
)
def test_a_path_that_is_no_log_gets_what_was_found_and_what_to_do(given, message, tmp_path):
    folder = write_files(tmp_path / "log", {"articles.csv": "id,title", "clicks.csv": "user,time"})
    for kind in ("zip", "gztar"):
        shutil.make_archive(folder, kind, folder)
    with pytest.raises(InputError, match=message):
        read(tmp_path / given)


def test_one_long_row_does_not_inflate_the_others(tmp_path):
    rows = [behavior_row(n, "N1", "N1-0 N2-1") for n in range(5000)]
    write_folder(tmp_path, NEWS, [*rows, behavior_row(0, "N1 " * 50_000, "N1-0 N2-1 " * 5000)])
    tracemalloc.start()
    log = read(tmp_path).impressions
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert log.candidates.lengths.max() == 10_000
    assert peak < 20e6  # Padding every row to the long one would take 400 MB.
