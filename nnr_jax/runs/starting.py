"""Starts a run from the weights of another: `train.init_from`."""

import functools
import hashlib
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd
from flax.traverse_util import flatten_dict, unflatten_dict

from nnr_jax.data.encoded import FIRST_ID
from nnr_jax.data.fields import CATEGORY_INDEX, column_vocabulary
from nnr_jax.data.overlap import SeenLog
from nnr_jax.data.vocabulary import Vocabulary
from nnr_jax.errors import InputError
from nnr_jax.models.build import Pretrained, abstract_params
from nnr_jax.models.recommender import Recommender
from nnr_jax.notes import note
from nnr_jax.runs.stored_weights import ALL_SEEDS, StoredWeights
from nnr_jax.runs.workdir import PathLike, Workdir
from nnr_jax.training.step import Start

TABLES = "embeddings"
# A parameter's place in the tree of weights.
Place = tuple[str, ...]


class SourceRun(StoredWeights):
    """The finished run that another starts from."""

    def __init__(self, path: PathLike) -> None:
        try:
            super().__init__(Workdir(path))
        except InputError as error:
            raise InputError(f"train.init_from: {error}") from None

    @property
    def fingerprint(self) -> str:
        """A hash that tells this run from others. It stays if the run moves, or gains seeds."""
        first = min(self.choose_seeds(ALL_SEEDS))
        scores = self.results.frame("valid").loc[first, ["auc", "mrr"]].tolist()
        extent = [self.settings[key] for key in ("train.epochs", "train.refit")]
        known = (sorted(self.workdir.fingerprints().items()), extent, scores)
        return hashlib.sha256(repr(known).encode()).hexdigest()[:12]

    def seen_of(self, users: Collection[str]) -> dict[str, SeenLog]:
        """The logs that it learned from or chose by, unless it knows none of these users."""
        seen = self.seen() if set(self.vocabularies["users"].trained).intersection(users) else {}
        if seen and self.settings["train.refit"]:
            return seen | {"train": seen["train"].joined(seen["valid"])}
        return seen

    def start(self, model: Recommender, vocabularies: Mapping[str, Vocabulary]) -> Start:
        """What a model takes over from each seed. A note names all that it does not."""
        seeds = list(dict.fromkeys([*self.choose_seeds(None), *self.results.survivors]))
        params = functools.cache(lambda seed: flatten_dict(self.params(seed)))
        theirs, ours = params(seeds[0]), flatten_dict(abstract_params(model))
        tables, layers, remarks = {}, {}, []
        for place in [place for place in ours if place in theirs]:
            stacked = np.stack([params(seed)[place] for seed in seeds])
            if place[0] == TABLES and stacked.shape[2:] == ours[place].shape[1:]:
                name = "users" if place[1].startswith("users_") else place[1]
                rows, their_rows = _shared_rows(vocabularies[name], self.vocabularies[name])
                if len(rows):
                    tables[place[1]] = (np.tile(rows, (len(seeds), 1)), stacked[:, their_rows])
                remarks.append(f"{len(rows):,} of {len(vocabularies[name].trained):,} {name}")
            elif self._fits(stacked.shape[1:], ours[place].shape, vocabularies):
                layers[place] = stacked
        taken = {*layers, *((TABLES, name) for name in tables)}
        if not taken:
            raise InputError(f"train.init_from: no weights of {self.workdir.path} fit this model")
        remarks.insert(0, f"{len(layers)} of {sum(place[0] != TABLES for place in ours)} arrays")
        note(f"starting from {self.workdir.path}: {', '.join(remarks)}")
        if fresh := _parts(ours.keys() - taken, ours):
            note(f"these start anew, since that run has none that fit: {fresh}")
        if unused := _parts(theirs.keys() - ours.keys(), theirs):
            note(f"these parts of that run are not used: {unused}")
        weights = Pretrained(tables, unflatten_dict(layers))
        return Start(np.array(seeds, np.uint32), weights)

    def _fits(self, theirs: tuple, ours: tuple, vocabularies: Mapping[str, Vocabulary]) -> bool:
        """A layer with an entry for each category fits only if the categories are the same."""
        name = column_vocabulary(CATEGORY_INDEX)
        old, new = (
            own[name].trained if name in own else [] for own in (self.vocabularies, vocabularies)
        )
        return theirs == ours and (old == new or len(new) not in ours)


def _shared_rows(ours: Vocabulary, theirs: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """The ids that the tokens which both have trained have in either."""
    places = pd.Index(theirs.trained).get_indexer(ours.trained)
    return FIRST_ID + np.flatnonzero(places >= 0), FIRST_ID + places[places >= 0]


def _parts(chosen: Collection[Place], among: Iterable[Place]) -> str:
    """The names of the largest parts that consist of chosen parameters alone."""
    mixed = {place[:n] for place in among if place not in chosen for n in range(len(place))}
    names = {
        "/".join(next(place[:n] for n in range(1, len(place) + 1) if place[:n] not in mixed))
        for place in chosen
    }
    return ", ".join(sorted(names))
