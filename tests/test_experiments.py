import runpy
import sys
from pathlib import Path

from helpers import ONE_GROUP, tiny_config

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def test_a_single_run_from_a_config_file(tmp_path, monkeypatch, capsys):
    config = tmp_path / "mine.py"
    config.write_text(f"def get_config():\n    return {tiny_config(ONE_GROUP).to_dict()!r}\n")
    monkeypatch.setattr(sys, "argv", ["single_run.py", str(config), str(tmp_path / "run")])
    results = runpy.run_path(str(EXPERIMENTS / "single_run.py"))["results"]
    assert (
        f"{results.splits['test']['auc'][0]:.3f}"[:4]
        in capsys.readouterr().out.rpartition("test\n")[2]
    )
