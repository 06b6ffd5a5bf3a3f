"""The package as a user gets it, away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def run(*words, cwd):
    return subprocess.run(words, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo_learns(source, tmp_path):
    copy, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=copy)
        target = next(tmp_path.glob("*.whl"))
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for words in (("init",), ("add", "."), (*author, "commit", "-m", "Test")):
            run("git", *words, cwd=copy)
        target = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", venv, cwd=tmp_path)
    run(venv / "bin/pip", "install", "--no-deps", target, cwd=tmp_path)
    shutil.rmtree(copy)
    # Lends the dependencies. The checkout's editable install is a .pth file, so it stays behind.
    (next(venv.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))

    printed = run(venv / "bin/nnr-jax", "train", "--config=demo", cwd=tmp_path)
    results = json.loads(next(tmp_path.glob("runs/*/results.json")).read_text())
    assert "3 seeds on synthetic data" in printed
    assert np.mean(results["test"]["auc"]) >= 0.70
