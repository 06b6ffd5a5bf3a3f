"""One seed's epochs so far, and what follows from them."""

import dataclasses
import math
from typing import Any

from nnr_jax.metrics import METRICS


@dataclasses.dataclass
class Record:
    """`epochs` holds the seed's rows of `history.csv`."""

    seed: int
    select_by: str
    epochs: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @property
    def diverged(self) -> bool:
        return not all(math.isfinite(row["loss"] + row["valid_auc"]) for row in self.epochs)

    @property
    def best(self) -> dict[str, Any] | None:
        """The earliest of the best epochs. A seed that diverged has none."""
        if self.diverged:
            return None
        return max(self.epochs, key=lambda row: row[f"valid_{self.select_by}"], default=None)

    @property
    def best_epoch(self) -> int | None:
        return self.best["epoch"] if self.best else None

    def valid_metrics(self) -> dict[str, float]:
        return {name: self.best[f"valid_{name}"] if self.best else math.nan for name in METRICS}

    def is_finished(self, epochs: int, patience: int | None) -> bool:
        stale_epochs = len(self.epochs) - (self.best_epoch or 0)
        return self.diverged or len(self.epochs) >= epochs or stale_epochs >= (patience or math.inf)
