"""From logs to ids: which words are trained, frozen or unknown."""

import numpy as np
import pytest
from helpers import load
from mind_files import behavior_row, news_row, read, write_folder

from nnr_jax.data.encoded import PADDING, UNKNOWN
from nnr_jax.data.encoding import encode_log
from nnr_jax.data.fields import Fields
from nnr_jax.errors import InputError

FIELDS = Fields(("title", "category"), title_length=3)
NEXT_DAY = "11/10/2019 1:00:00 AM"


@pytest.fixture
def folders(tmp_path):
    news = [news_row("N1", "Red fox"), news_row("N2", "Red hen"), news_row("N3", "Owl")]
    behaviors = [
        behavior_row(1, "N1", "N1-0 N2-1"),
        behavior_row(2, "", "N1-0 N2-1"),
        behavior_row(3, "N1", "N1-0 N2-0"),
        behavior_row(4, "", "N3-1 N1-0", user="U2", time=NEXT_DAY),
    ]
    # The test folder uses N1 for another article.
    test_news = [news_row("N1", "Cat yak fox", category="pets"), news_row("N2", "Hen")]
    return {
        "train": write_folder(tmp_path / "train", news, behaviors),
        "test": write_folder(
            tmp_path / "test", test_news, [behavior_row(1, "N2", "N1-1 N2-0", user="U3")]
        ),
    }


@pytest.fixture
def vectors(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("red 1 -1\nfox 3 -3\ncat 50 60\ndog 7 8\n")
    return path


def test_splits_skips_and_coverage_are_printed(folders, vectors, capsys):
    logs, _ = load(folders, FIELDS, vectors)
    notes = capsys.readouterr().out.splitlines()
    assert {name: len(log.impressions) for name, log in logs.items()} == dict.fromkeys(
        ("train", "valid", "test"), 1
    )
    assert notes.pop(0).startswith("2 news ids stand for different articles in")
    assert (
        notes[0] == "train files: 3 articles, 2 empty histories, "
        "3 empty abstracts, 3 titles without entities"
    )
    assert "skipped 1 with no history and 1 without both" in notes[2]
    assert notes[3] == "valid: 1 impressions, 2019-11-10 01:00 to 2019-11-10 01:00"
    assert "2-d vectors cover 66.7% of the train words and 75.0% of their uses" in notes[5]


def test_later_words_are_frozen_or_unknown_but_never_trained(folders, vectors):
    logs, vocabularies = load(folders, FIELDS, vectors)
    words, test = vocabularies["words"], logs["test"].articles
    assert words.trained == ["fox", "hen", "red"]
    assert words.scale() == pytest.approx(np.std([1, -1, 3, -3]))
    assert test.fields["title"].tolist() == [[words.size, UNKNOWN, 2], [3, PADDING, PADDING]]
    assert test.frozen["words"].tolist() == [[50, 60]]
    assert test.fields["category"].tolist() == [[UNKNOWN], [2]]
    assert logs["valid"].user_ids.tolist() == [UNKNOWN]


def test_a_finished_run_takes_new_words_from_the_same_vectors_only(folders, vectors):
    vocabularies = load({"train": folders["train"]}, FIELDS, vectors)[1]
    assert not encode_log(read(folders["test"]), FIELDS, vocabularies, None).articles.frozen
    log = encode_log(read(folders["test"]), FIELDS, vocabularies, vectors)
    assert log.articles.frozen["words"].tolist() == [[50, 60]]
    vectors.write_text("fox 0 0\ncat 1 1\n")
    with pytest.raises(InputError, match="same vectors"):
        encode_log(read(folders["test"]), FIELDS, vocabularies, vectors)
