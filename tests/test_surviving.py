"""Whatever happens to a run, the same command finishes it."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import chex
import filelock
import jax
import pandas as pd
import pytest
from helpers import ONE_GROUP, TINY, flags
from orbax.checkpoint import v1 as orbax

from nnr_jax import keeper
from nnr_jax.cli import main
from nnr_jax.data import synthetic
from nnr_jax.evaluation import Evaluator
from nnr_jax.storage import checkpoints
from nnr_jax.storage.workdir import Workdir
from nnr_jax.training import loop

SETTINGS = {"seeds": (0, 1), "train.epochs": 3, "train.learning_rate": 0.03, **ONE_GROUP}
EVERY_STEP = {"train.checkpoint_minutes": 0}


def arguments(path, overrides=()):
    return ["train", *flags(SETTINGS | dict(overrides)), f"--workdir={path}"]


@pytest.fixture(autouse=True)
def saving_every_epoch(monkeypatch):
    monkeypatch.setattr(keeper, "MOST_SAVING", 1e9)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole")
    assert main(arguments(path)) == 0
    return path


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


def assert_same_run(path, whole):
    def outcome(path):
        history = pd.read_csv(path / "history.csv").drop(
            columns=["train_seconds", "compile_seconds", "replicas"]
        )
        folders = sorted(it.relative_to(path) for it in path.glob("checkpoints/*/*"))
        return Workdir(path).results(), history.values.tolist(), folders

    assert outcome(path) == outcome(whole)
    for folder in outcome(path)[2]:
        chex.assert_trees_all_equal(*(orbax.load(it / folder) for it in (path, whole)))


def snapshot(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def on_call(monkeypatch, owner, name, number, action):
    original, calls = getattr(owner, name), []

    def wrapped(*args, **kwargs):
        calls.append(None)
        if len(calls) == number:
            action()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, wrapped)
    return calls


def fail(error):
    def action():
        raise error

    return action


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_at_once_and_no_step_is_repeated(number, whole, tmp_path, monkeypatch):
    steps = on_call(monkeypatch, loop, "step_all", 6, lambda: os.kill(os.getpid(), number))
    with pytest.raises(SystemExit) as stopped:
        sys.exit(main(arguments(tmp_path)))
    assert (stopped.value.code, len(steps)) == (128 + number, 6)
    assert main(arguments(tmp_path)) == 0
    assert len(steps) == int(
        next(whole.glob("checkpoints/seed_0/step_*")).name.removeprefix("step_")
    )
    assert_same_run(tmp_path, whole)


def test_long_epochs_save_on_a_timer(whole, tmp_path, monkeypatch):
    on_call(monkeypatch, loop, "step_all", 3, fail(RuntimeError("crash")))
    with pytest.raises(RuntimeError, match="crash"):
        main(arguments(tmp_path, EVERY_STEP))
    assert [it.name for it in tmp_path.glob("checkpoints/seed_1/*")] == ["step_2"]
    assert main(arguments(tmp_path)) == 0
    assert_same_run(tmp_path, whole)


@pytest.mark.parametrize(
    ("owner", "name", "call"), [(orbax, "save", 6), (checkpoints, "write_json", 2)]
)
def test_a_full_disk_leaves_the_last_checkpoint(
    owner, name, call, whole, command, tmp_path, monkeypatch
):
    on_call(monkeypatch, owner, name, call, fail(OSError(errno.ENOSPC, "No space left on device")))
    status, _, errors = command(*arguments(tmp_path))
    assert (status, errors.count("\n")) == (2, 1)
    assert "No space left" in errors
    status, printed, _ = command(*arguments(tmp_path))
    assert status == 0
    assert "epoch 1/3" not in printed
    assert_same_run(tmp_path, whole)


def test_more_epochs_extend_a_finished_run(whole, tmp_path):
    assert main(arguments(tmp_path, {"train.epochs": 1})) == 0
    assert main(arguments(tmp_path)) == 0
    assert_same_run(tmp_path, whole)


def test_more_seeds_extend_a_finished_run(whole, copy, command):
    status, printed, _ = command(*arguments(copy, {"seeds": (0, 1, 2, 3)}))
    assert (status, printed.count("epoch 1/3  seed")) == (0, 2)
    before, after = (Workdir(path).results().frame("test") for path in (whole, copy))
    assert after.loc[[0, 1]].equals(before)
    assert after["auc"].nunique() == 4


def test_epochs_that_are_quicker_than_a_save_still_keep_their_best(whole, tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "MOST_SAVING", 0)
    saves = on_call(monkeypatch, checkpoints, "write_json", 0, None)
    assert main(arguments(tmp_path)) == 0
    assert len(saves) == 2
    assert_same_run(tmp_path, whole)


def test_a_finished_run_is_not_trained_again_even_if_its_data_has_moved(
    whole, copy, tmp_path, monkeypatch
):
    moved = shutil.make_archive(tmp_path / "train", "zip", synthetic.cached(TINY) / "train")
    monkeypatch.setattr(loop, "step_all", None)
    assert main(arguments(copy, {"data.train": moved})) == 0
    assert_same_run(copy, whole)


@pytest.mark.parametrize(
    ("overrides", "difference"),
    [
        ({"fusion": "late"}, "fusion is 'early' there and 'late' here"),
        ({"seeds": (0, 2)}, "seeds is (0, 1) there and (0, 2) here"),
        ({"train.epochs": 2}, "train.epochs is 3 there and 2 here"),
        ({"data.word_vectors": None}, "data.word_vectors is given only there"),
    ],
)
def test_another_config_is_refused(overrides, difference, copy, command):
    before = snapshot(copy)
    status, _, errors = command(*arguments(copy, overrides))
    assert status == 2
    assert difference in errors
    assert snapshot(copy) == before


def test_other_data_is_refused(copy, command, tmp_path):
    data = shutil.copytree(synthetic.cached(TINY) / "train", tmp_path / "data")
    (data / "behaviors.tsv").write_text((data / "behaviors.tsv").read_text().partition("\n")[2])
    assert (
        "data.train has other content in behaviors.tsv"
        in command(*arguments(copy, {"data.train": data}))[2]
    )


def test_busy_foreign_and_newer_workdirs_are_refused(copy, command, tmp_path):
    with filelock.FileLock(copy / ".lock"):
        assert "in use by another process" in command(*arguments(copy))[2]
    assert "not a run's" in command(*arguments(tmp_path))[2]
    (copy / "run.json").write_text(json.dumps({"format_version": 99}))
    assert "upgrade nnr-jax" in command(*arguments(copy))[2]


def test_if_all_seeds_diverge_the_exit_status_says_so(command, tmp_path):
    status, printed, _ = command(*arguments(tmp_path, {"train.learning_rate": 1e30}))
    assert status == 1
    assert "Diverged and left out: seed 0, 1" in printed
    assert json.loads((tmp_path / "results.json").read_text())["test"]["auc"] == [None, None]


def test_running_out_of_memory_names_a_setting_with_which_the_run_goes_on(
    command, tmp_path, monkeypatch
):
    error = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")
    on_call(monkeypatch, Evaluator, "measure", 3, fail(error))
    status, _, errors = command(*arguments(tmp_path))
    assert (status, errors.count("\n")) == (2, 1)
    assert "train.seeds_at_once" in errors
    status, printed, _ = command(*arguments(tmp_path, {"train.seeds_at_once": 1}))
    assert (status, printed.count("epoch 1/3"), printed.count("epoch 2/3")) == (0, 0, 2)


@pytest.mark.slow
def test_sigkill_at_any_moment_changes_nothing(tmp_path):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def start(path):
        words = arguments(path, EVERY_STEP | {"train.seeds_at_once": 1})
        return subprocess.Popen([sys.executable, "-m", "nnr_jax", *words], env=environment)

    def has(path, pattern):
        try:
            return any(path.glob(pattern))
        except FileNotFoundError:  # A folder went away under the search.
            return False

    whole, killed = tmp_path / "whole", tmp_path / "killed"
    assert start(whole).wait() == 0
    # A checkpoint's folder first shows up under a temporary name, in the middle of its save.
    moments = (
        "run.json",
        "checkpoints/seed_0/step_2*",
        "checkpoints/seed_0/best*",
        "checkpoints/seed_1/step_6*",
    )
    for pattern in moments:
        process = start(killed)
        while not has(killed, pattern) and process.poll() is None:
            time.sleep(0.001)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert start(killed).wait() == 0
    assert_same_run(killed, whole)
