import bz2
import gzip
import lzma
import shutil

import numpy as np
import pytest
from mind_files import write_files

from nnr_jax.data.location import existing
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
        ("a 1 2\rb 3 4\r", "line 1: lines must end in LF or CRLF"),
        ("", "holds no vectors"),
    ],
)
def test_bad_vectors_get_the_line_and_the_cause(text, message, tmp_path):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_vectors(tmp_path / "vectors.txt", "ab")


def as_dict(path, wanted, **options):
    vectors = read_vectors(path, wanted, **options)
    return dict(zip(vectors.tokens, vectors.values.tolist(), strict=True))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_vectors_are_read_unless_cut_short(suffix, module, tmp_path):
    path, packed = tmp_path / f"cc.vec.{suffix}", module.compress(b"2 2\nred 1 -1\ndog 7 8\n")
    path.write_bytes(packed)
    assert as_dict(path, ["dog", "yak"]) == {"dog": [7, 8]}
    for damaged in (packed[:-9], b"red 1 -1\n"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged or truncated"):
            as_dict(path, ["dog"])


def test_a_zip_gives_its_only_file_or_the_one_that_is_named(tmp_path):
    folder, archive = write_files(tmp_path / "glove", {"2d.txt": "dog 7 8"}), tmp_path / "glove.zip"
    shutil.make_archive(folder, "zip", folder)
    assert as_dict(archive, ["dog"]) == {"dog": [7, 8]}
    shutil.make_archive(folder, "zip", write_files(folder, {"3d.txt": "dog 1 2 3"}))
    assert as_dict(existing("vectors", archive / "3d.txt"), ["dog"]) == {"dog": [1, 2, 3]}
    with pytest.raises(InputError, match=r"\(2d.txt, 3d.txt\); give one, as in .*glove.zip/2d.txt"):
        as_dict(archive, ["dog"])
    with pytest.raises(InputError, match=r"has no 4d\.txt; it holds: 2d\.txt, 3d\.txt"):
        existing("vectors", archive / "4d.txt")


@pytest.mark.parametrize(("name", "pack"), [("news.bin", bytes), ("news.bin.gz", gzip.compress)])
def test_binary_vectors_are_named_as_such(name, pack, tmp_path):
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=(2, 50)).astype("f")
        content = b"2 50\nred %b\ndog %b\n" % (values[0].tobytes(), values[1].tobytes())
        with pytest.raises(InputError, match=r"is binary.*save_word2vec_format"):
            as_dict(write_files(tmp_path, {name: pack(content)}) / name, ["dog"])


def test_a_word_without_a_vector_takes_that_of_its_first_other_casing(tmp_path):
    text = "Rain 1\nRAIN 2\nSun 3\nsun 4\nSUN 5\nÅrhus 6\nNew York 7\n"
    path, wanted = write_files(tmp_path, {"a.vec": text}) / "a.vec", ["rain", "sun", "århus", "new"]
    assert as_dict(path, wanted, fold_case=True) == {"rain": [1], "sun": [4], "århus": [6]}
    assert as_dict(path, wanted) == {"sun": [4]}
