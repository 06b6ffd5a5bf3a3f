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
def test_the_installed_package_works(source, tmp_path, monkeypatch):
    copy, venv = tmp_path / "source", tmp_path / "venv"
    for folder in ("nnr_jax", "configs"):
        shutil.copytree(ROOT / folder, copy / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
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

    assert "34 cells" in run(
        venv / "bin/nnr-jax", "study", "--config=table2:quick", "--plan", cwd=tmp_path
    )
    if source == "wheel":
        for setting in ("XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS"):  # As a user runs it.
            monkeypatch.delenv(setting, raising=False)
        printed = run(venv / "bin/nnr-jax", "train", "--config=demo", cwd=tmp_path)
        results = json.loads(next(tmp_path.glob("runs/*/results.json")).read_text())
        assert "3 seeds on synthetic data" in printed
        assert np.mean(results["test"]["auc"]) >= 0.70
        assert "report.html" in run(venv / "bin/nnr-jax", "report", "--workdir=runs", cwd=tmp_path)
