"""The known readers, and the choice of one for a path."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nnr_jax.data.location import Location, children, enter, fingerprint, listing
from nnr_jax.data.readers.ebnerd import EbnerdReader
from nnr_jax.data.readers.mind import MindReader
from nnr_jax.data.readers.protocol import Files, Reader
from nnr_jax.errors import InputError

# EB-NeRD's test set has its split this many folders down in its zip.
DEEPEST = 2

# Each reader by its class's name, with what identifies its code. The last is asked first.
_readers: dict[str, tuple[Reader, str | None]] = {}


class Match(NamedTuple):
    """A folder, its reader and its files. `version` is None if the reader has no source file."""

    folder: Location
    reader: Reader
    files: Files
    version: str | None

    def absent(self) -> list[str]:
        return [file.name for file in self.files.values() if not file.is_file()]


def register_reader(reader: Reader) -> None:
    """Makes every call that takes a data path read this reader's dataset too.

    Args:
        reader: An instance of a subclass of `Reader`. It is asked before the earlier ones.
    """
    if isinstance(reader, type) or Reader not in type(reader).__mro__:
        raise InputError("register_reader takes an instance of a subclass of Reader")
    name = f"{type(reader).__module__}.{type(reader).__qualname__}"
    _readers.pop(name, None)
    _readers[name] = (reader, _version(reader))


def _version(reader: Reader) -> str | None:
    """Hashes of the files that define the reader, as they are now that its code is loaded."""
    own = [cls for cls in type(reader).__mro__ if Reader in cls.__mro__]
    try:
        hashes = [fingerprint(Path(inspect.getfile(cls))) for cls in own]
    except (OSError, TypeError):
        return None
    return repr((type(reader).__qualname__, hashes, vars(reader)))


def find_log(path: Path) -> Match:
    """The one log at a path, or in a folder that wraps it."""
    matches = _search(path, "impressions")
    match = matches[0]
    if len(matches) > 1:
        names = ", ".join(other.folder.name for other in matches)
        raise InputError(f"{path} holds several logs ({names}); give one, as in {match.folder}")
    if absent := match.absent():
        raise InputError(
            f"{match.folder} has no {' and no '.join(absent)}; it holds: {listing(match.folder)}"
        )
    return match


def find_articles(path: Path) -> Match:
    """The articles at a path. Their log need not be there."""
    matches = _search(path, "articles")
    if len({str(match.files["articles"]) for match in matches}) > 1:
        return find_log(path)
    return matches[0]


def _search(path: Path, role: str) -> list[Match]:
    """The folders nearest to `path` that have a file in this role, each with its best reader."""
    folders = [enter(path)]
    root = folders[0]
    for _ in range(DEEPEST + 1):
        found = [
            [match for match in _matches(folder) if match.files[role].is_file()]
            for folder in folders
        ]
        if any(found):
            return [min(matches, key=_misfit) for matches in found if matches]
        folders = [child for folder in folders for child in children(folder) if child.is_dir()]
    wrapped = children(root)
    shown = wrapped[0] if len(wrapped) == 1 and wrapped[0].is_dir() else root
    expected = dict.fromkeys(match.files[role].name for match in _matches(root))
    raise InputError(
        f"{shown} has no {' and no '.join(expected)}; it holds: {listing(shown)}. Name the files "
        "news and behaviors, as .tsv, .csv or .parquet, or load them with from_frames"
    )


def _matches(folder: Location) -> Iterator[Match]:
    for reader, version in reversed(_readers.values()):
        files = reader.files(folder)
        if not {"articles", "impressions"} <= set(files):
            raise InputError(
                f"{type(reader).__name__}.files must name 'articles' and 'impressions'"
            )
        yield Match(folder, reader, files, version)


def _misfit(match: Match) -> tuple[bool, int]:
    """Least for a reader that has all its files, and then for one that has the most."""
    absent = len(match.absent())
    return absent > 0, (absent - len(match.files) if absent else 0)


register_reader(EbnerdReader())
register_reader(MindReader())
