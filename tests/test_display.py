import io
import re

import numpy as np
import pytest
from rich.console import Console

from nnr_jax import display


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_loss_throughput_and_time_left(terminal, monkeypatch):
    monkeypatch.setattr(display, "SECONDS_BETWEEN_LINES", 0)
    shown, output = display.Display(), io.StringIO()
    shown.console = Console(file=output, force_terminal=terminal, width=120, _environ={})
    with shown.progress() as meter:
        meter.expect(300)
        for _ in range(2):
            meter.step("epoch 1/2", 100, np.array([1.0, 2.0, np.nan]))
    assert re.search(r"loss 1\.5000  [\d,]+ impressions/s  0:00:\d\d left", output.getvalue())
    assert ("\x1b[" in output.getvalue()) == terminal
