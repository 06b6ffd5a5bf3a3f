"""The logs of a run, as tables of ids."""

import collections
import dataclasses
from collections.abc import Mapping
from pathlib import Path

from nnr_jax.data import encoding
from nnr_jax.data.encoding import Tokenized
from nnr_jax.data.fields import Fields
from nnr_jax.data.folder import Folder
from nnr_jax.data.split import Note
from nnr_jax.data.tables import Log
from nnr_jax.data.text import NO_ENTITY
from nnr_jax.data.vectors import Vectors, read_vectors
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError

LEAST_COVERAGE = 0.05


@dataclasses.dataclass(frozen=True)
class Dataset:
    logs: dict[str, Log]
    vocabularies: dict[str, Vocabulary]


def load_dataset(
    splits: Mapping[str, Folder], fields: Fields, word_vectors: Path | None, note: Note
) -> Dataset:
    """Vocabularies from the "train" split, and every split in their ids."""
    logs = {name: Tokenized(folder, fields.extract(folder.news)) for name, folder in splits.items()}
    words = Vectors.empty(encoding.DEFAULT_WORD_WIDTH)
    if word_vectors and (uses := collections.Counter(logs["train"].tokens("words"))):
        words = read_vectors(
            word_vectors, (w for log in logs.values() for w in log.tokens("words"))
        )
        if (share := Vocabulary([], words).coverage(uses)) < LEAST_COVERAGE:
            raise InputError(
                f"{word_vectors} matches almost no word ({share:.1%} of the training text); "
                "its lines must start with lower-case words of the articles' language"
            )
    vocabularies = encoding.build_vocabularies(logs["train"], fields, words)
    vocabularies = encoding.with_own_entities(vocabularies, logs["train"], note)
    _describe_vocabularies("train", logs["train"], vocabularies, note)
    encoded = {"train": encoding.encode(logs["train"], fields, vocabularies)}
    for name in [name for name in logs if name != "train"]:
        extended = encoding.with_own_entities(vocabularies, logs[name], note)
        encoded[name] = encoding.encode(logs[name], fields, extended)
    encoding.add_titles(list(encoded.values()), fields, vocabularies, note)
    return Dataset(encoded, vocabularies)


def load_further_log(
    folder: Folder,
    fields: Fields,
    vocabularies: Mapping[str, Vocabulary],
    word_vectors: Path | None,
    note: Note,
) -> Log:
    """A log in the vocabularies of a trained run."""
    log = Tokenized(folder, fields.extract(folder.news))
    extended = encoding.with_own_entities(vocabularies, log, note)
    if word_vectors and (words := extended.get("words")):
        if not words.pretrained.tokens:
            raise InputError(f"{word_vectors} cannot be used: the run trained without word vectors")
        vectors = read_vectors(word_vectors, log.tokens("words"))
        if not words.agrees_with(vectors):
            raise InputError(f"{word_vectors} does not hold the same vectors as training used")
        extended["words"] = words.with_vectors(vectors)
    _describe_vocabularies("log's", log, extended, note)
    encoded = encoding.encode(log, fields, extended)
    encoding.add_titles([encoded], fields, extended, note)
    return encoded


def _describe_vocabularies(
    split: str, log: Tokenized, vocabularies: Mapping[str, Vocabulary], note: Note
) -> None:
    for name in [name for name in ("words", "entities") if name in vocabularies]:
        vocabulary = vocabularies[name]
        uses = collections.Counter(log.tokens(name))
        del uses[NO_ENTITY]
        if not uses:
            note(f"{name}: this view is empty, since the {split} articles have none")
        elif not vocabulary.pretrained.tokens:
            note(f"{name}: {len(vocabulary.trained):,} trained, with no pretrained vectors")
        else:
            distinct = dict.fromkeys(uses, 1)
            share = vocabulary.coverage(distinct)
            note(
                f"{name}: {len(vocabulary.trained):,} trained; {vocabulary.pretrained.width}-d "
                f"vectors cover {share:.1%} of the {split} {name} and "
                f"{vocabulary.coverage(uses):.1%} of their uses; "
                f"{round((1 - share) * len(distinct)):,} have none"
            )
