"""MIND's files, and files like them with a header, as .tsv, .csv or .parquet."""

import itertools

from nnr_jax.data.location import DECOMPRESSORS, Location, children, suffix_of
from nnr_jax.data.log import CONTEXT_VECTORS, ENTITY_VECTORS
from nnr_jax.data.readers.headers import Layout, read_delimited
from nnr_jax.data.readers.names import ARTICLE_NAMES, IMPRESSION_NAMES, SHOWN_NAMES
from nnr_jax.data.readers.parquet import read_parquet
from nnr_jax.data.readers.protocol import Files, Reader, Table

SUFFIXES = (".tsv", ".csv", ".parquet")
SYNTHETIC_MARKER = "SYNTHETIC.txt"
OPTIONAL_FILES = {
    "entities": ENTITY_VECTORS,
    "contexts": CONTEXT_VECTORS,
    "columns": "columns.parquet",
}
NEWS = Layout(tuple(ARTICLE_NAMES), ARTICLE_NAMES, keys=("id", "title"), required=("id", "title"))
BEHAVIORS = Layout(
    order=("impression", "user", "time", "history", "candidates"),
    names=IMPRESSION_NAMES | {"article": SHOWN_NAMES["article"]},
    keys=("user", "time"),
    required=("user", "time", "history", "candidates"),
)


class MindReader(Reader):
    """Reads a folder with `news.tsv` and `behaviors.tsv`."""

    def files(self, folder: Location) -> Files:
        optional = {role: folder / name for role, name in OPTIONAL_FILES.items()}
        return {
            "articles": _find(folder, "news"),
            "impressions": _find(folder, "behaviors"),
            **{role: path for role, path in optional.items() if path.is_file()},
        }

    def articles(self, files: Files) -> Table:
        return _read(files["articles"], NEWS)

    def impressions(self, files: Files) -> Table:
        return _read(files["impressions"], BEHAVIORS)


def _find(folder: Location, stem: str) -> Location:
    """The first form of the file that the folder has, or else MIND's own."""
    endings = itertools.product(SUFFIXES, ("", *DECOMPRESSORS))
    names = [f"{stem}{suffix}{compression}" for suffix, compression in endings]
    present = {child.name.lower(): child for child in children(folder)}
    return next((present[name] for name in names if name in present), folder / names[0])


def _read(path: Location, layout: Layout) -> Table:
    return read_parquet(path) if suffix_of(path) == ".parquet" else read_delimited(path, layout)
