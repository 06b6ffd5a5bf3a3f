import re
import sys

import pytest
from helpers import ONE_GROUP, tiny_config

import nnr_jax
from nnr_jax.training.callbacks import progress_bar

pytestmark = pytest.mark.xdist_group("api")
SETTINGS = {"fusion": "late", "train.epochs": 1, **ONE_GROUP}


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_loss_throughput_and_time_left(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress_bar, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(progress_bar, "SECONDS_BETWEEN_FRAMES", 0)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    nnr_jax.train(tiny_config(SETTINGS))
    printed = capsys.readouterr().out
    assert re.search(r"epoch 1/1  loss \d\.\d{4}  [\d,]+ impressions/s  0:00:\d\d left", printed)
    assert re.search(r"epoch 1/1  seed 0  loss \d\.\d{4}  valid auc 0\.\d{4}", printed)
    assert ("\r" in printed) == terminal
    assert re.search(r"not used by this model: .*user\.heads", printed)


def test_quiet_prints_nothing(capsys):
    run = nnr_jax.train(tiny_config(SETTINGS), quiet=True)
    assert capsys.readouterr() == ("", "")
    assert "user.heads" in run.unused_settings
