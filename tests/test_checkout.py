"""A researcher's own checkout: editing the package, and adding a model to it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ONE_GROUP, flags
from mind_files import TINY

from nnr_jax.data import synthetic

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "nnr_jax", tmp_path / "nnr_jax")
    shutil.copytree(ROOT / "configs", tmp_path / "nnr_jax/configs")
    return tmp_path


def python(checkout, *words):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.run(
        [sys.executable, *map(str, words)],
        cwd=checkout,
        env=environment,
        capture_output=True,
        text=True,
    )


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_an_edit_that_could_change_the_results_is_refused_until_the_version_changes(checkout):
    train = ("-m", "nnr_jax", "train", *flags({"fusion": "late", **ONE_GROUP}), "--workdir=run")
    evaluate = (
        "-m",
        "nnr_jax",
        "evaluate",
        "--workdir=run",
        "--data",
        synthetic.cached(TINY) / "test",
    )
    package = checkout / "nnr_jax"
    assert python(checkout, *train).returncode == 0
    edit(package / "models/nrms.py", '"""NRMS.', '# A comment.\n"""Our NRMS.')
    edit(package / "models/caum.py", "window=3", "window=5")
    edit(package / "training/step.py", "total += auxiliary", "total -= auxiliary")
    assert "(nnr_jax/training/step.py had other code)" in python(checkout, *train).stderr
    edit(package / "models/nrms.py", "(words, mask)", "(2 * words, mask)")
    assert "when nnr_jax/models/nrms.py had other code" in python(checkout, *evaluate).stderr
    edit(package / "__init__.py", '__version__ = "', '__version__ = "1')
    assert "training is already finished" in python(checkout, *train).stdout


def test_the_guides_model_takes_one_file_and_one_line(checkout):
    page = (ROOT / "docs/adding_a_model.md").read_text()
    source, registration = re.findall(r"^```py\n(.*?)^```", page, re.M | re.S)
    (checkout / "nnr_jax/models/gated.py").write_text(source)
    edit(checkout / "nnr_jax/models/__init__.py", "# isort: on", f"{registration}# isort: on")
    words = [word for word in flags({"model": "gated", **ONE_GROUP}) if word != "--config=demo"]
    trained = python(
        checkout,
        "-m",
        "nnr_jax",
        "train",
        "--config=gated",
        "--config.user.gate_width=3",
        *words,
        "--workdir=run",
    )
    assert trained.returncode == 0, trained.stderr
    assert "user.gate_width" not in trained.stdout
    assert "Gated" in python(checkout, "-m", "nnr_jax", "report", "--workdir=run").stdout
    tested = python(
        checkout,
        "-m",
        "pytest",
        ROOT / "tests/test_contract.py",
        "-k",
        "gated",
        "-p",
        "no:cacheprovider",
    )
    assert re.search(r"\b[1-9]\d* passed", tested.stdout)
    assert tested.returncode == 0, tested.stdout
