"""One seed's epochs so far, and what follows from them."""

import dataclasses
import math
from typing import Any


@dataclasses.dataclass(frozen=True)
class Goal:
    """When a seed is finished. Without `select_by` nothing is validated: the last epoch counts."""

    epochs: int
    select_by: str | None
    patience: int | None = None
    # Epoch 0 trains nothing: it is the untrained model.
    first_epoch: int = 1


@dataclasses.dataclass(frozen=True)
class Position:
    """How far training has come: the epoch under way, and its steps' losses and time so far."""

    epoch: int = 1
    losses: tuple[float, ...] = ()
    seconds: float = 0.0
    compile_seconds: float = 0.0


@dataclasses.dataclass
class Record:
    """`epochs` holds the seed's rows of `history.csv`."""

    seed: int
    goal: Goal
    epochs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    position: Position = dataclasses.field(default_factory=Position)

    @property
    def diverged(self) -> bool:
        losses = [row["loss"] for row in self.epochs if row["epoch"]]
        return not all(
            map(math.isfinite, [*losses, *(it.get("valid_auc", 0) for it in self.epochs)])
        )

    @property
    def last_epoch(self) -> int:
        return self.goal.first_epoch - 1 + len(self.epochs)

    @property
    def best(self) -> dict[str, Any] | None:
        """The earliest of the best epochs. A seed that diverged has none."""
        if self.diverged:
            return None
        measure = f"valid_{self.goal.select_by}" if self.goal.select_by else "epoch"
        return max(self.epochs, key=lambda row: row[measure], default=None)

    @property
    def best_epoch(self) -> int | None:
        return self.best["epoch"] if self.best else None

    @property
    def stopped_early(self) -> bool:
        return self.last_epoch - (self.best_epoch or 0) >= (self.goal.patience or math.inf)

    @property
    def finished(self) -> bool:
        return self.diverged or self.stopped_early or self.last_epoch >= self.goal.epochs

    def valid_metrics(self) -> dict[str, float]:
        row = self.best or {}
        return {key.removeprefix("valid_"): row[key] for key in row if key.startswith("valid_")}
