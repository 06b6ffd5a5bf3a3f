"""Hashes of this package's own code, by which a run notices that a checkout has been edited."""

import ast
import functools
import hashlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import nnr_jax
from nnr_jax.models import Recipe
from nnr_jax.models.parts import Parts

PACKAGE = Path(nnr_jax.__file__).parent
# The code that decides what trained weights compute, and that which decides a run's results.
SCORING = ("models/",)
TRAINING = (
    *SCORING,
    "batching/",
    "data/",
    "evaluation/",
    "training/",
    "objectives.py",
    "runs/experiment.py",
)
IGNORED = ("training/callbacks/",)

# For each file: how its module was loaded, and the text that it had then.
_loaded: dict[str, tuple[Any, bytes]] = {}


def code_stamp(parts: Parts) -> dict[str, Any]:
    """The package's version, and the hashes of the files that a run of these parts depends on."""
    files = {name: f"{_hash(text)} {_meaning(text)}" for name, text in _sources(parts).items()}
    return {"version": nnr_jax.__version__, "files": files}


def edited_files(stamp: Mapping[str, Any], parts: Parts, among: tuple[str, ...]) -> list[str]:
    """The files that differ from a stamp of the same version in more than comments and layout.

    Another version is trusted to go on from what an earlier one stored.
    """
    stored = stamp["files"] if stamp.get("version") == nnr_jax.__version__ else {}
    texts = {
        name: text
        for name, text in _sources(parts).items()
        if name in stored and name.startswith(among)
    }
    return [
        f"nnr_jax/{name}"
        for name, text in texts.items()
        # The same bytes settle it, since another Python may print the same program differently.
        if not stored[name].startswith(_hash(text)) and not stored[name].endswith(_meaning(text))
    ]


def _sources(parts: Parts) -> dict[str, bytes]:
    """The running text of each file, without the papers that these parts do not build on."""
    others = _paper_modules()
    if all(part.is_shipped for part in parts):
        others -= _reachable((type(part).__module__ for part in parts), others)
    return {
        name: text for name, text in _running_texts().items() if _module_name(name) not in others
    }


def _running_texts() -> dict[str, bytes]:
    """A file that was edited after its import still runs as it was, until it is reloaded."""
    for path in sorted(PACKAGE.rglob("[!_]*.py")):
        name = path.relative_to(PACKAGE).as_posix()
        if name.startswith(TRAINING) and not name.startswith(IGNORED):
            spec = getattr(sys.modules.get(_module_name(name)), "__spec__", None)
            if spec is None or name not in _loaded or _loaded[name][0] is not spec:
                _loaded[name] = spec, path.read_bytes()
    return {name: text for name, (_, text) in _loaded.items()}


def _paper_modules() -> set[str]:
    modules = {
        name: module
        for name, module in sys.modules.copy().items()
        if name.startswith("nnr_jax.models.")
    }
    return {name for name, module in modules.items() if Recipe in map(type, vars(module).values())}


def _reachable(modules: Iterable[str], papers: set[str]) -> set[str]:
    """Those of the papers that these modules are, or import from."""
    found = papers.intersection(modules)
    for name in list(found):
        imported = (getattr(value, "__module__", "") for value in vars(sys.modules[name]).values())
        found |= _reachable(imported, papers - found)
    return found


def _module_name(file: str) -> str:
    return "nnr_jax." + file.removesuffix(".py").replace("/", ".")


@functools.cache
def _meaning(text: bytes) -> str:
    """A hash of the program without its comments, docstrings and layout."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return _hash(ast.unparse(tree).encode())


def _hash(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:12]


_running_texts()
