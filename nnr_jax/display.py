"""What a run shows: notes, progress and the closing table."""

import contextlib
import datetime
import time
from collections.abc import Iterator

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from nnr_jax.results import Results
from nnr_jax.training.hosts import is_leader
from nnr_jax.training.record import Record

SECONDS_BETWEEN_LINES = 30
SMOOTHING = 0.1


class Display:
    def __init__(self, quiet: bool = False) -> None:
        quiet = quiet or not is_leader()
        # No markup: paths and ids are the user's text.
        self.console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        self._noted: set[str] = set()

    def note(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.note(text)

    @contextlib.contextmanager
    def progress(self) -> Iterator["Meter"]:
        """A bar on a terminal, plain lines elsewhere."""
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[status]}"),
        )
        live = (self.console.is_terminal or self.console.is_jupyter) and not self.console.quiet
        with Progress(*columns, console=self.console, transient=True, disable=not live) as bar:
            yield Meter(self, bar)

    def epoch(self, record: Record, label: str) -> None:
        row, goal = record.epochs[-1], record.goal
        parts = [
            f"epoch {row['epoch']}/{goal.epochs}",
            f"{label}  seed {record.seed}".lstrip(),
            f"loss {row['loss']:.4f}",
        ]
        if goal.select_by:
            parts.append(f"valid {goal.select_by} {row[f'valid_{goal.select_by}']:.4f}")
        seconds = row["train_seconds"] - row["compile_seconds"]
        parts.append(f"{row['train_impressions'] / seconds:,.0f} impressions/s")
        if record.diverged or record.stopped_early:
            parts.append("diverged" if record.diverged else "stopped early")
        self.note("  ".join(parts))

    def results(self, results: Results) -> None:
        self.note(f"\n{results!r}\n")


class Meter:
    """Loss, throughput and time left."""

    def __init__(self, display: Display, bar: Progress) -> None:
        self._display, self._bar, self._total = display, bar, 0.0
        self._task = bar.add_task("compiling", total=None, status="")
        self._done = self._timed = 0.0
        self._loss = np.nan
        self._started: float | None = None
        self._last_line = time.monotonic()

    def expect(self, impressions: float) -> None:
        """How much work is left, counted over all seeds."""
        self._total = self._done + impressions

    def step(self, label: str, impressions: float, losses: np.ndarray) -> None:
        now = time.monotonic()
        self._done += impressions
        if np.isfinite(losses).any():
            loss = losses[np.isfinite(losses)].mean()
            self._loss = (
                loss if np.isnan(self._loss) else self._loss + SMOOTHING * (loss - self._loss)
            )
        status = f"loss {self._loss:.4f}"
        if self._started is None:
            self._started = now  # The first step's time is mostly compilation.
        elif now > self._started:
            self._timed += impressions
            rate = self._timed / (now - self._started)
            left = datetime.timedelta(seconds=round(max(self._total - self._done, 0) / rate))
            status += f"  {rate:,.0f} impressions/s  {left} left"
        self._bar.update(
            self._task, description=label, completed=self._done, total=self._total, status=status
        )
        if self._bar.disable and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            self._display.note(f"{label}  {status}")
