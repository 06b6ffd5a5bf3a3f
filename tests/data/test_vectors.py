import numpy as np
import pytest
from helpers import TINY, load

from nnr_jax.data import synthetic
from nnr_jax.data.fields import Fields
from nnr_jax.data.vectors import read_vectors
from nnr_jax.errors import InputError

WORDS = ["at", "2019", "café", ".", "東京", "nan"]
FORMS = {
    "clean": lambda text: text,
    "word2vec": lambda text: "6 3\n" + text.replace("\n", " \n"),
    "tabs": lambda text: text.replace(" ", "\t").replace("\n", "\t\n"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").rstrip(),
    "spaces in words": lambda text: "at name@domain.com 9 9 9\n. . . 9 9 9\n.\xa0. 9 9 9\n" + text,
    "repeated words": lambda text: text + "at 9 9 9\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_any_vectors_read_the_same_however_they_were_saved(form, tmp_path):
    for seed in range(5):
        random = np.random.default_rng(seed)
        words, values = random.permutation(WORDS).tolist(), random.normal(size=(6, 3)).astype("f")
        lines = [
            " ".join([word, *map(str, row)]) + "\n" for word, row in zip(words, values, strict=True)
        ]
        (tmp_path / "vectors.txt").write_bytes(FORMS[form]("".join(lines)).encode())
        vectors = read_vectors(tmp_path / "vectors.txt", [*words[1:], "absent"])
        assert vectors.tokens == words[1:]
        np.testing.assert_array_equal(vectors.values, values[1:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\nunwanted 1 2 3\n", "line 2: 3 numbers, where the first vector has 2"),
        ("a 1 2\n\nb 1\n", "line 3: 1 numbers"),
        ("a 1 2\nb 1 nan\n", "line 2: the vector is not finite"),
        ("version https://git-lfs.github.com/spec/v1\n", "line 1: a Git LFS pointer"),
        ("a,1,2\n", "line 1: expected a word and its numbers"),
        ("", "holds no vectors"),
    ],
)
def test_bad_vectors_get_the_line_and_the_cause(text, message, tmp_path):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_vectors(tmp_path / "vectors.txt", "ab")


def test_vectors_that_match_almost_no_word_are_refused(tmp_path):
    (tmp_path / "vectors.txt").write_text("Q1 1 2\nQ2 3 4\n")
    with pytest.raises(InputError, match=r"vectors\.txt matches almost no word \(0\.0%"):
        load(
            {"train": synthetic.cached(TINY) / "train"},
            Fields(("title",)),
            tmp_path / "vectors.txt",
        )
