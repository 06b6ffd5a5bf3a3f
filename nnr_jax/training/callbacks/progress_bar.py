"""Shows training as it goes: a line for each validation, and a bar with the time left."""

import datetime
import shutil
import sys
import time
from collections.abc import Sequence
from typing import Self

import numpy as np
from tqdm import tqdm

from nnr_jax import notes
from nnr_jax.batching.training import Sampler
from nnr_jax.models.build import Params
from nnr_jax.training.loop import Callback, Loop
from nnr_jax.training.progress import SeedProgress

SMOOTHING = 0.1
SECONDS_BETWEEN_FRAMES = 0.2
# Where output goes to a file, the bar is a plain line this often.
SECONDS_BETWEEN_LINES = 30


class ProgressCallback(Callback):
    """Shows the progress of all these seeds, in whatever groups they train."""

    def __init__(self, seeds: Sequence[SeedProgress], sampler: Sampler) -> None:
        self._seeds, self._sampler = seeds, sampler
        self._loss, self._steps_timed = np.nan, 0
        self._started: float | None = None
        self._last_line = time.monotonic()
        self._total = self._steps_left()
        is_watched = sys.stdout.isatty() or "ipykernel" in sys.modules
        size = shutil.get_terminal_size((120, 24))  # Notebooks and some terminals report none.
        self._bar = tqdm(
            total=self._total,
            desc="compiling",
            bar_format="{bar:12} {desc}",
            file=sys.stdout,
            ncols=size.columns - 1,
            nrows=size.lines,
            leave=False,
            miniters=1,
            mininterval=SECONDS_BETWEEN_FRAMES,
            disable=not (is_watched and notes.are_shown()),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def on_losses(self, loop: Loop, losses: np.ndarray) -> None:
        status = self._status(loop, losses)
        if not self._bar.disable:
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(max(self._total - self._steps_left() - self._bar.n, 1))
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            notes.say(status)

    def on_validation(self, loop: Loop, seed: SeedProgress, params: Params) -> None:
        self._bar.clear()
        notes.say(epoch_line(seed))

    def _status(self, loop: Loop, losses: np.ndarray) -> str:
        if np.isfinite(losses).any():
            loss = losses[np.isfinite(losses)].mean()
            self._loss = (
                loss if np.isnan(self._loss) else self._loss + SMOOTHING * (loss - self._loss)
            )
        epochs, now = max(seed.rule.epochs for seed in loop.seeds), time.monotonic()
        status = f"epoch {loop.position.epoch}/{epochs}  loss {self._loss:.4f}"
        if self._started is None:  # The first step's time is mostly compilation.
            self._started = now
            return status
        self._steps_timed += len(losses)
        seconds_each = max(now - self._started, 1e-9) / self._steps_timed
        rate = self._sampler.size / self._sampler.steps_per_epoch / seconds_each
        left = datetime.timedelta(seconds=round(self._steps_left() * seconds_each))
        return f"{status}  {rate:,.0f} impressions/s  {left} left"

    def _steps_left(self) -> int:
        """Counted over all seeds, as if none were to stop early."""
        return sum(
            round(
                (seed.rule.epochs - max(seed.position.epoch - 1, 0)) * self._sampler.steps_per_epoch
            )
            - len(seed.position.losses)
            for seed in self._seeds
            if not seed.finished
        )


def epoch_line(seed: SeedProgress) -> str:
    """What a seed's latest validation came to."""
    row, rule = seed.epochs[-1], seed.rule
    parts = [
        f"epoch {row['epoch']}/{rule.epochs}",
        f"{seed.label}  seed {seed.seed}".lstrip(),
        f"loss {row['loss']:.4f}" if row["epoch"] else "untrained",
    ]
    if rule.select_by:
        parts.append(f"valid {rule.select_by} {row[f'valid_{rule.select_by}']:.4f}")
    if row["epoch"]:
        seconds = row["train_seconds"] - row["compile_seconds"]
        parts.append(f"{row['train_impressions'] / seconds:,.0f} impressions/s")
    if seed.diverged or seed.stopped_early:
        parts.append("diverged" if seed.diverged else "stopped early")
    return "  ".join(parts)
