"""Finds and reads the files that a config's `data` section names."""

import dataclasses
from pathlib import Path

from nnr_jax.data import mind, synthetic
from nnr_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Sources:
    folders: dict[str, Path]
    word_vectors: Path | None

    @classmethod
    def find(cls, paths: dict[str, str | None], synthetic_size: str | None) -> "Sources":
        """`paths` has the keys train, valid, test and word_vectors."""
        found = {name: existing(f"data.{name}", path) for name, path in paths.items() if path}
        if "train" not in found:
            if not synthetic_size:
                raise InputError(
                    "no training data: set --config.data.train to a MIND folder, or "
                    f"--config.data.synthetic to one of: {', '.join(synthetic.SIZES)}"
                )
            root = synthetic.cached(synthetic.SIZES[synthetic_size])
            built_in = {"train": "train", "test": "test", "word_vectors": synthetic.WORD_VECTORS}
            found = {name: root / file for name, file in built_in.items()} | found
        word_vectors = found.pop("word_vectors", None)
        return cls(found, word_vectors)

    def fingerprints(self) -> dict[str, dict[str, str] | str]:
        prints: dict = {name: mind.fingerprints(path) for name, path in self.folders.items()}
        if self.word_vectors:
            prints["word_vectors"] = mind.fingerprint(self.word_vectors)
        return prints


def existing(setting: str, path: str | Path) -> Path:
    resolved = Path(path).expanduser().resolve()
    if not resolved.exists():
        raise InputError(f"{setting}: {resolved} does not exist")
    return resolved
