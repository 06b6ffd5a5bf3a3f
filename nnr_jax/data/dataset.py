"""The training, validation and test logs of a run, from their folders."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from nnr_jax.data import encoding, mind
from nnr_jax.data.encoding import Tokenized
from nnr_jax.data.fields import Fields
from nnr_jax.data.split import held_out
from nnr_jax.data.tables import Log
from nnr_jax.data.text import NO_ENTITY
from nnr_jax.data.vectors import Vectors, read_vectors
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError

Note = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`logs` holds "train", "valid" and, if there is test data, "test"."""

    logs: dict[str, Log]
    vocabularies: dict[str, Vocabulary]


def load_dataset(
    folders: Mapping[str, mind.Folder], fields: Fields, word_vectors: Path | None, note: Note
) -> Dataset:
    logs = {
        name: Tokenized(folder, fields.extract(folder.news))
        for name, folder in _split(folders, note).items()
    }
    words = Vectors.empty(encoding.DEFAULT_WORD_WIDTH)
    if word_vectors:
        words = read_vectors(
            word_vectors, (w for log in logs.values() for w in log.tokens("words"))
        )
    vocabularies = encoding.build_vocabularies(logs["train"], fields, words)
    _describe_vocabularies("train", logs["train"], vocabularies, note)
    return Dataset(
        logs={
            name: encoding.encode(log, fields, encoding.with_own_entities(vocabularies, log))
            for name, log in logs.items()
        },
        vocabularies=vocabularies,
    )


def load_test_log(
    folder: mind.Folder,
    fields: Fields,
    vocabularies: Mapping[str, Vocabulary],
    word_vectors: Path | None,
    note: Note,
) -> Log:
    """A further log, in the vocabularies of a finished run."""
    folder = _for_evaluation("test", folder, np.ones(len(folder.impressions), bool), note)
    log = Tokenized(folder, fields.extract(folder.news))
    extended = encoding.with_own_entities(vocabularies, log)
    if word_vectors and "words" in extended:
        if not extended["words"].pretrained.tokens:
            raise InputError(f"{word_vectors} cannot be used: the run trained without word vectors")
        extended["words"] = encoding.add_vectors(
            extended["words"], word_vectors, log.tokens("words")
        )
    _describe_vocabularies("test", log, extended, note)
    return encoding.encode(log, fields, extended)


def _split(folders: Mapping[str, mind.Folder], note: Note) -> dict[str, mind.Folder]:
    train = folders["train"]
    chosen = {name: (it, np.ones(len(it.impressions), bool)) for name, it in folders.items()}
    if "valid" not in folders:
        last = held_out(train.impressions.times)
        chosen.update(train=(train, ~last), valid=(train, last))
    splits = {"train": _for_training(*chosen["train"], note)}
    for name in ("valid", "test"):
        if name in chosen:
            splits[name] = _for_evaluation(name, *chosen[name], note)
    return splits


def _for_training(folder: mind.Folder, chosen: np.ndarray, note: Note) -> mind.Folder:
    with_history = chosen & (folder.impressions.history.lengths > 0)
    usable = with_history & folder.impressions.has_both_classes()
    if not usable.any():
        raise InputError(
            f"{folder.path} has nothing to train on: before the validation period, no impression "
            "has a history, a click and a non-click"
        )
    note(
        f"{_span('train', folder, usable)}; skipped {(chosen & ~with_history).sum():,} with no "
        f"history and {(with_history & ~usable).sum():,} without both a click and a non-click"
    )
    return folder.select(usable)


def _for_evaluation(name: str, folder: mind.Folder, chosen: np.ndarray, note: Note) -> mind.Folder:
    one_class = chosen & ~folder.impressions.has_both_classes()
    if one_class.sum() == chosen.sum():
        raise InputError(f"{folder.path}: no {name} impression has both a click and a non-click")
    left_out = f"; the metrics leave out {one_class.sum():,} with one class only"
    note(_span(name, folder, chosen) + (left_out if one_class.any() else ""))
    return folder.select(chosen)


def _span(name: str, folder: mind.Folder, chosen: np.ndarray) -> str:
    times = folder.impressions.times[chosen].astype("datetime64[m]")
    span = f"{times.min()} to {times.max()}".replace("T", " ")
    return f"{name}: {len(times):,} {'synthetic ' * folder.synthetic}impressions, {span}"


def _describe_vocabularies(
    split: str, log: Tokenized, vocabularies: Mapping[str, Vocabulary], note: Note
) -> None:
    for name in [name for name in ("words", "entities") if name in vocabularies]:
        vocabulary = vocabularies[name]
        uses = [token for token in log.tokens(name) if token != NO_ENTITY]
        if not uses:
            note(f"{name}: this view is empty, since the {split} articles have none")
        elif not vocabulary.pretrained.tokens:
            note(f"{name}: {len(vocabulary.trained):,} trained, with no pretrained vectors")
        else:
            note(
                f"{name}: {len(vocabulary.trained):,} trained; {vocabulary.pretrained.width}-d "
                f"vectors cover {vocabulary.coverage(set(uses)):.1%} of the {split} {name} and "
                f"{vocabulary.coverage(uses):.1%} of their uses"
            )
