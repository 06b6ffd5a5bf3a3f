"""What a run shows: notes, progress and the closing table."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from nnr_jax.results import Results
from nnr_jax.training.hosts import is_leader
from nnr_jax.training.record import Record

SECONDS_BETWEEN_LINES = 30
SECONDS_BETWEEN_FRAMES = 0.2
SMOOTHING = 0.1
# Takes a label, the share that is done, and a status.
Show = Callable[[str, float, str], None]


class Display:
    def __init__(self, quiet: bool = False) -> None:
        quiet = quiet or not is_leader()
        # No markup: paths and ids are the user's text.
        plain: dict = {"markup": False, "highlight": False, "emoji": False}
        self.console = Console(quiet=quiet, force_jupyter=False, **plain)
        self._in_notebook = Console().is_jupyter
        self._noted: set[str] = set()

    def note(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.note(text)

    @contextlib.contextmanager
    def progress(self) -> Iterator["Meter"]:
        """A bar on a terminal or in a notebook, plain lines elsewhere."""
        if self.console.quiet or not (self.console.is_terminal or self._in_notebook):
            yield Meter(_lines(self))
        else:
            with _notebook_bar() if self._in_notebook else _terminal_bar(self.console) as bar:
                yield Meter(bar)

    def epoch(self, record: Record, label: str) -> None:
        row, goal = record.epochs[-1], record.goal
        parts = [
            f"epoch {row['epoch']}/{goal.epochs}",
            f"{label}  seed {record.seed}".lstrip(),
            f"loss {row['loss']:.4f}" if row["epoch"] else "untrained",
        ]
        if goal.select_by:
            parts.append(f"valid {goal.select_by} {row[f'valid_{goal.select_by}']:.4f}")
        if row["epoch"]:
            seconds = row["train_seconds"] - row["compile_seconds"]
            parts.append(f"{row['train_impressions'] / seconds:,.0f} impressions/s")
        if record.diverged or record.stopped_early:
            parts.append("diverged" if record.diverged else "stopped early")
        self.note("  ".join(parts))

    def results(self, results: Results) -> None:
        self.note(f"\n{results!r}\n")


class Meter:
    """Loss, throughput and time left."""

    def __init__(self, show: Show) -> None:
        self._show, self._total = show, 0.0
        self._done = self._timed = 0.0
        self._loss = np.nan
        self._started: float | None = None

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
        self._show(label, self._done / self._total, status)


def _lines(display: Display) -> Show:
    return _at_most_every(
        SECONDS_BETWEEN_LINES, lambda label, _, status: display.note(f"{label}  {status}")
    )


@contextlib.contextmanager
def _terminal_bar(console: Console) -> Iterator[Show]:
    columns = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[status]}"))
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("compiling", total=None, status="")
        yield lambda label, done, status: bar.update(
            task, description=label, completed=done, total=1, status=status
        )


@contextlib.contextmanager
def _notebook_bar() -> Iterator[Show]:
    """Plain HTML, which needs no widget extension."""
    from IPython.display import HTML, display

    handle = display(HTML("<progress></progress> compiling"), display_id=True)

    def show(label: str, done: float, status: str) -> None:
        handle.update(HTML(f'<progress value="{done:.3f}"></progress> {label}, {status}'))

    try:
        yield _at_most_every(SECONDS_BETWEEN_FRAMES, show)
    finally:
        handle.update(HTML(""))


def _at_most_every(seconds: float, show: Show) -> Show:
    last = time.monotonic()

    def throttled(label: str, done: float, status: str) -> None:
        nonlocal last
        if time.monotonic() - last >= seconds:
            last = time.monotonic()
            show(label, done, status)

    return throttled
