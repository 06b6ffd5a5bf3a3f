"""How far one seed has come, which of its epochs is best, and when it is finished."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnr_jax.objectives import merit
from nnr_jax.training.step import Replica


@dataclasses.dataclass(frozen=True)
class StoppingRule:
    """When a seed is finished, and which epoch counts.

    Attributes:
        epochs: The most epochs to train. A refit may end within an epoch.
        select_by: The validation metric that picks the best epoch. With None, the last is best.
        patience: How many validations may pass without a new best.
        first_epoch: 0 if the untrained model counts as an epoch, and otherwise 1.
        validate_every: The steps between validations, beside those at each epoch's end.
    """

    epochs: float
    select_by: str | None
    patience: int | None = None
    first_epoch: int = 1
    validate_every: int | None = None


@dataclasses.dataclass(frozen=True)
class Position:
    """The epoch under way, with its steps' losses and time so far. Ledgers store these fields."""

    epoch: int = 1
    losses: tuple[float, ...] = ()
    seconds: float = 0.0
    compile_seconds: float = 0.0


@dataclasses.dataclass(eq=False)
class SeedProgress:
    """One seed of a run, in training.

    Attributes:
        replica: Its seed, learning rate, temperature and objective.
        rule: When it is finished.
        workdir: Its run's folder.
        label: What tells its run from those that it trains beside.
        epochs: Its rows of `history.csv`, one for each validation.
        position: Where it is in the epoch under way.
        stopped: Whether a callback has stopped it.
    """

    replica: Replica
    rule: StoppingRule
    workdir: Path
    label: str = ""
    epochs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    position: Position = dataclasses.field(default_factory=Position)
    stopped: bool = False
    _finished: tuple = dataclasses.field(default=(None, False), init=False, repr=False)

    @property
    def seed(self) -> int:
        return self.replica.seed

    @property
    def diverged(self) -> bool:
        losses = [row["loss"] for row in self.epochs if row["epoch"]]
        scores = [row.get("valid_auc", 0) for row in self.epochs]
        return not all(map(math.isfinite, losses + scores))

    @property
    def last_epoch(self) -> float:
        """How far it was at its last validation. Within an epoch, that is a fraction."""
        return self.epochs[-1]["epoch"] if self.epochs else self.rule.first_epoch - 1

    @property
    def best(self) -> dict[str, Any] | None:
        """The earliest of the best epochs whose metric is defined. A diverged seed has none."""
        if self.diverged:
            return None
        measure = f"valid_{self.rule.select_by}" if self.rule.select_by else "epoch"
        defined = [row for row in self.epochs if not math.isnan(row[measure])]
        return max(defined, key=lambda row: merit(self.rule.select_by, row[measure]), default=None)

    @property
    def best_epoch(self) -> float | None:
        return self.best["epoch"] if self.best else None

    @property
    def stopped_early(self) -> bool:
        best = self.best_epoch or 0
        waited = sum(row["epoch"] > best for row in self.epochs)
        return self.stopped or waited >= (self.rule.patience or math.inf)

    @property
    def finished(self) -> bool:
        # The loop asks this at every step, and the answer changes only with a validation.
        if self._finished[0] != (known := (len(self.epochs), self.stopped)):
            is_over = self.diverged or self.stopped_early or self.last_epoch >= self.rule.epochs
            self._finished = known, is_over
        return self._finished[1]


def valid_metrics(row: Mapping[str, Any] | None) -> dict[str, float]:
    """The validation metrics in a row of `history.csv`."""
    return {
        key.removeprefix("valid_"): value
        for key, value in (row or {}).items()
        if key.startswith("valid_")
    }
