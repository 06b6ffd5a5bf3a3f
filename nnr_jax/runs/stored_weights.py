"""The weights of a finished run, which can be read without its model's code."""

import contextlib

from nnr_jax import notes
from nnr_jax.data.data import Data
from nnr_jax.data.overlap import SeenLog
from nnr_jax.errors import InputError, require_choice
from nnr_jax.evaluation.results import Results
from nnr_jax.models.build import Params
from nnr_jax.objectives import merit
from nnr_jax.runs.experiment import parse_options
from nnr_jax.runs.provenance import load_seen
from nnr_jax.runs.stored_vocabularies import load_vocabularies
from nnr_jax.runs.workdir import SEEN, VOCABULARIES, Workdir
from nnr_jax.training.checkpoints import Checkpoints

ALL_SEEDS = "all"


class StoredWeights:
    """A finished run's settings and results, its vocabularies and each seed's weights."""

    def __init__(self, workdir: Workdir) -> None:
        self.workdir, self.settings, self.results = workdir, workdir.settings(), workdir.results()
        is_refitted = self.settings["train.refit"]
        weights = workdir.refit(self.results.best_epochs) if is_refitted else workdir
        self.vocabularies = load_vocabularies(weights.path / VOCABULARIES)
        self.checkpoints = weights.checkpoints()

    def params(self, seed: int) -> Params:
        """A seed's weights after its best epoch."""
        return best_params(self.checkpoints, self.results, seed)

    def choose_seeds(self, seed: int | str | None) -> list[int]:
        """The given seed, all that survived, or by default the one that validated best."""
        if not (survivors := self.results.survivors):
            raise InputError("every seed of this run diverged")
        if seed is None:
            metric = self.settings["train.select_by"]
            scores = merit(metric, self.results.frame("valid")[metric])
            return [int(scores[survivors].fillna(-float("inf")).idxmax())]
        require_choice("--seed", str(seed), [*map(str, survivors), ALL_SEEDS])
        return survivors if seed == ALL_SEEDS else [int(seed)]

    def seen(self) -> dict[str, SeenLog]:
        """The logs that it learned from or chose by, as far as they can be known."""
        if stored := load_seen(self.workdir.path / SEEN):
            return stored
        # A workdir of format 1 has no record of its impressions, but its files may be in place.
        with contextlib.suppress(InputError), notes.showing(False):
            own = Data.find(self.settings.section("data"))
            if own.fingerprints["train"] == self.workdir.fingerprints()["train"]:
                return own.seen(parse_options(self.settings))
        return {}


def best_params(checkpoints: Checkpoints, results: Results, seed: int) -> Params:
    return checkpoints.best(seed, results.best_epochs[results.seeds.index(seed)])
