"""How far one seed has come, which of its epochs is best, and when it is finished."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from nnr_jax.training.step import Replica


@dataclasses.dataclass(frozen=True)
class StoppingRule:
    """When a seed is finished, and which epoch counts.

    Attributes:
        epochs: The most epochs to train.
        select_by: The validation metric that picks the best epoch. With None, the last is best.
        patience: How many epochs may pass without a new best.
        first_epoch: 0 if the untrained model counts as an epoch, and otherwise 1.
    """

    epochs: int
    select_by: str | None
    patience: int | None = None
    first_epoch: int = 1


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
        epochs: Its rows of `history.csv`.
        position: Where it is in the epoch after those.
    """

    replica: Replica
    rule: StoppingRule
    workdir: Path
    label: str = ""
    epochs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    position: Position = dataclasses.field(default_factory=Position)

    @property
    def seed(self) -> int:
        return self.replica.seed

    @property
    def diverged(self) -> bool:
        losses = [row["loss"] for row in self.epochs if row["epoch"]]
        scores = [row.get("valid_auc", 0) for row in self.epochs]
        return not all(map(math.isfinite, losses + scores))

    @property
    def last_epoch(self) -> int:
        return self.rule.first_epoch - 1 + len(self.epochs)

    @property
    def best(self) -> dict[str, Any] | None:
        """The earliest of the best epochs whose metric is defined. A diverged seed has none."""
        if self.diverged:
            return None
        measure = f"valid_{self.rule.select_by}" if self.rule.select_by else "epoch"
        defined = [row for row in self.epochs if not math.isnan(row[measure])]
        return max(defined, key=lambda row: row[measure], default=None)

    @property
    def best_epoch(self) -> int | None:
        return self.best["epoch"] if self.best else None

    @property
    def stopped_early(self) -> bool:
        return self.last_epoch - (self.best_epoch or 0) >= (self.rule.patience or math.inf)

    @property
    def finished(self) -> bool:
        return self.diverged or self.stopped_early or self.last_epoch >= self.rule.epochs

    def valid_metrics(self) -> dict[str, float]:
        """The best epoch's validation metrics."""
        row = self.best or {}
        return {key.removeprefix("valid_"): row[key] for key in row if key.startswith("valid_")}
