import pandas as pd
import pytest

from nnr_jax.data.text import Entity, align, as_ids, tokenize


def test_tokens_are_lower_cased_words_and_marks():
    assert tokenize("Trump's $5 café: Why?") == ["trump", "s", "5", "café", "why", "?"]
    assert tokenize("Cafe\u0301 नमस्ते") == ["café", "नमस्ते"]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("今天下雨。iPhone15发布", "今 天 下 雨 iphone15 发 布"),
        ("東京のニュース", "東 京 の ニ ュ ー ス"),
        ("วันนี้ฝน", "วั น นี้ ฝ น"),
        ("ខ្មែរ", "ខ្ មែ រ"),
    ],
)
def test_scripts_without_spaces_are_split_into_characters(text, tokens):
    assert tokenize(text) == tokens.split()


def test_scripts_with_spaces_are_not_split_further():
    text = "Naïve Hawai\u02bci x\u0303y Ελλάδα Москва 서울 날씨 مرحبا नमस्ते snake_case 3.5"
    assert tokenize(text) == tokenize(text, split_unspaced=False)
    assert tokenize("今天下雨 rain", split_unspaced=False) == ["今天下雨", "rain"]


def test_entities_line_up_with_their_words():
    entities = [Entity("Q1", 1, (4,), ("New York",)), Entity("Q2", 1, (16,), ("Ohio",))]
    assert align("Why New York's, Ohio", entities, 30) == ["", "Q1", "Q1", "", "", "Q2"]
    assert align("今天北京雨", [Entity("Q3", 1, (2,), ("北京",))], 30) == ["", "", "Q3", "Q3", ""]


def test_an_id_is_the_same_however_it_is_typed():
    forms = pd.Series([10, 10.0, "10", " 10", "10.0", "10.00", "\uff11\uff10"], dtype=object)
    assert set(as_ids(forms).to_pylist()) == {"10"}
    others = ["010", "1.10", "v1.0", "10."]
    assert as_ids(pd.Series(others)).to_pylist() == others
