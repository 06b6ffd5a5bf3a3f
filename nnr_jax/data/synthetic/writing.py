"""Writes synthetic data as MIND's files."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnr_jax.data.location import fingerprint
from nnr_jax.data.log import ENTITY_VECTORS
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.readers.mind import SYNTHETIC_MARKER
from nnr_jax.data.synthetic.articles import news_lines, spell, vectors
from nnr_jax.data.synthetic.clicks import DAY_SHARES, TEST_DAY, Audience
from nnr_jax.data.synthetic.spec import SIZES, Spec
from nnr_jax.data.synthetic.trends import TrendingAudience
from nnr_jax.errors import InputError, require_choice
from nnr_jax.files import PARTIAL, cache_folder, user_path, write_json

WORD_VECTORS = "synthetic_words.txt"
HASHES = "hashes.json"
ENTITY_WIDTH = 100
FIRST_DAY_OF_NOVEMBER = 9
IMPRESSIONS_PER_BLOCK = 50_000


def cached(spec: Spec) -> Path:
    """The folder that holds this data, generated on first use and again if it is damaged."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    key = hashlib.sha256(repr(vars(spec)).encode() + sources).hexdigest()[:16]
    folder = cache_folder() / "synthetic" / key
    if not _is_whole(folder):
        _regenerate(spec, folder)
    return folder


def _is_whole(folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        hashes = json.loads((folder / HASHES).read_bytes())
        return all(fingerprint(folder / name) == expected for name, expected in hashes.items())
    return False


def _regenerate(spec: Spec, folder: Path) -> None:
    """Replaces one file at a time, since other processes may be reading the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    hashes = {}
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=PARTIAL) as scratch:
        generate(spec, Path(scratch))
        for draft in [path for path in Path(scratch).rglob("*") if path.is_file()]:
            name = draft.relative_to(scratch).as_posix()
            hashes[name] = fingerprint(draft)
            (folder / name).parent.mkdir(exist_ok=True)
            draft.replace(folder / name)
    write_json(folder / HASHES, hashes)


def generate_data(
    out: str | os.PathLike, *, size: str = "demo", seed: int = 0, scale: int = 1
) -> None:
    """Writes synthetic logs in MIND's format: `train/`, `test/` and a file of word vectors.

    Args:
        out: A new or empty folder.
        size: "demo"; "small" and "large" for the sizes of MIND's releases; or "trends", whose
            articles rise and fade.
        seed: Another seed gives other logs.
        scale: Multiplies the impressions and users.
    """
    require_choice("the size", size, SIZES)
    if seed < 0 or scale < 1:
        raise InputError("the seed must be 0 or more, and the scale 1 or more")
    generate(SIZES[size].variant(seed, scale), user_path(out))


def generate(spec: Spec, out: Path) -> None:
    """Writes `train/`, `test/` and a file of word vectors. The same spec gives the same bytes."""
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{out} is not empty; give a new folder")
    random = np.random.default_rng(spec.seed)
    news = news_lines(spec, random)
    audience = (TrendingAudience if spec.trends else Audience)(spec, random)
    tokens, values = vectors(spec.entities, ENTITY_WIDTH, spec.topics, random)
    entity_lines = list(_vector_lines([f"Q{token}" for token in tokens], values, "\t", "\t\n"))
    per_day = np.diff(np.round(spec.train_impressions * DAY_SHARES.cumsum()), prepend=0).astype(int)
    splits = {
        "train": (dict(enumerate(per_day)), news[: audience.test_day_only.start]),
        "test": ({TEST_DAY: spec.test_impressions}, news),
    }
    for name, (days, articles) in splits.items():
        folder = out / name
        folder.mkdir(parents=True)
        _write(folder / SYNTHETIC_MARKER, [f"Synthetic data from nnr-jax, not MIND.\n{spec}\n"])
        _write(folder / "news.tsv", articles)
        _write(folder / ENTITY_VECTORS, entity_lines)
        _write(folder / "behaviors.tsv", _behavior_lines(spec, audience, days, random))
    tokens, values = vectors(spec.words, spec.word_width, spec.topics, random)
    _write(out / WORD_VECTORS, _vector_lines(list(map(spell, tokens.tolist())), values, " ", "\n"))


def _write(path: Path, lines: list[str] | Iterator[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(lines)


def _vector_lines(tokens: list[str], values: np.ndarray, gap: str, end: str) -> Iterator[str]:
    template = "%s" + f"{gap}%.4f" * values.shape[1] + end
    return (template % (token, *row.tolist()) for token, row in zip(tokens, values, strict=True))


def _behavior_lines(
    spec: Spec, audience: Audience, days: dict[int, int], random: np.random.Generator
) -> Iterator[str]:
    ids = pa.array([f"N{article}" for article in range(spec.articles)])
    labelled = pa.array(
        [f"N{article}-{label}" for article in range(spec.articles) for label in "01"]
    )
    number = 0
    for day, total in days.items():
        for start in range(0, total, IMPRESSIONS_PER_BLOCK):
            shown = audience.show(min(IMPRESSIONS_PER_BLOCK, total - start), day, random)
            rows = zip(
                shown.users.tolist(),
                shown.seconds.tolist(),
                _joined(ids, audience.histories.take(shown.users)),
                _joined(
                    labelled,
                    shown.candidates.with_values(2 * shown.candidates.values + shown.labels),
                ),
                strict=True,
            )
            for user, second, history, candidates in rows:
                number += 1
                yield f"{number}\tU{user}\t{_time(day, second)}\t{history}\t{candidates}\n"


def _joined(names: pa.Array, rows: Ragged) -> list[str]:
    lists = rows.with_values(names.take(rows.values)).to_arrow()
    return pc.binary_join(lists, " ").to_pylist()


def _time(day: int, second: int) -> str:
    hour, minute = divmod(second // 60, 60)
    clock = f"{hour % 12 or 12}:{minute:02}:{second % 60:02} {'AM' if hour < 12 else 'PM'}"
    return f"11/{FIRST_DAY_OF_NOVEMBER + day}/2019 {clock}"
