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
from helpers import ONE_GROUP, fail, flags, on_call, snapshot, tiny_config
from mind_files import TINY
from orbax.checkpoint import v1 as orbax

import nnr_jax
from nnr_jax.cli import main
from nnr_jax.data import synthetic
from nnr_jax.evaluation.evaluator import Evaluator
from nnr_jax.runs.workdir import Workdir
from nnr_jax.training import checkpoints, replicas
from nnr_jax.training.callbacks import saving

pytestmark = pytest.mark.xdist_group("runs")
SETTINGS = {"seeds": (0, 1), "train.epochs": 3, "train.learning_rate": 0.03, **ONE_GROUP}
EVERY_STEP = {"train.checkpoint_minutes": 0}


def arguments(path, overrides=()):
    return ["train", *flags(SETTINGS | dict(overrides)), f"--workdir={path}"]


@pytest.fixture(autouse=True)
def saving_every_epoch(monkeypatch):
    monkeypatch.setattr(saving, "MOST_SAVING", 1e9)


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
        folders = sorted(folder.relative_to(path) for folder in path.glob("checkpoints/*/*"))
        return Workdir(path).results(), history.values.tolist(), folders

    assert outcome(path) == outcome(whole)
    for folder in outcome(path)[2]:
        chex.assert_trees_all_equal(*(orbax.load(workdir / folder) for workdir in (path, whole)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_at_once_and_no_step_is_repeated(number, whole, tmp_path, monkeypatch):
    steps = on_call(monkeypatch, replicas, "step_all", 6, lambda: os.kill(os.getpid(), number))
    with pytest.raises(SystemExit) as stopped:
        sys.exit(main(arguments(tmp_path)))
    assert (stopped.value.code, len(steps)) == (128 + number, 6)
    assert main(arguments(tmp_path)) == 0
    assert len(steps) == int(
        next(whole.glob("checkpoints/seed_0/step_*")).name.removeprefix("step_")
    )
    assert_same_run(tmp_path, whole)


def test_long_epochs_save_on_a_timer(whole, tmp_path, monkeypatch):
    on_call(monkeypatch, replicas, "step_all", 3, fail(RuntimeError("crash")))
    with pytest.raises(RuntimeError, match="crash"):
        main(arguments(tmp_path, EVERY_STEP))
    assert [folder.name for folder in tmp_path.glob("checkpoints/seed_1/*")] == ["step_2"]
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
    monkeypatch.setattr(saving, "MOST_SAVING", 0)
    saves = on_call(monkeypatch, checkpoints, "write_json", 0, None)
    assert main(arguments(tmp_path)) == 0
    assert len(saves) == 2
    assert_same_run(tmp_path, whole)


def test_a_finished_run_is_not_trained_again_even_if_its_data_has_moved(
    whole, copy, tmp_path, monkeypatch
):
    moved = shutil.make_archive(tmp_path / "train", "zip", synthetic.cached(TINY) / "train")
    monkeypatch.setattr(replicas, "step_all", None)
    assert main(arguments(copy, {"data.train": moved})) == 0
    assert_same_run(copy, whole)


@pytest.mark.parametrize(
    ("overrides", "difference"),
    [
        ({"fusion": "late"}, "fusion is 'early' there and 'late' here"),
        ({"seeds": (0, 2)}, "seeds is (0, 1) there and (0, 2) here"),
        ({"train.epochs": 2}, "has reached epoch 3, so train.epochs cannot be 2"),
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


@pytest.mark.parametrize(
    "name",
    ["exp[1]", "a*b?", "back\\slash", "gs:", "~draft", "100%25 #1", "日本 é", "not utf-8 \udcff"],
)
def test_any_legal_path_trains_and_extends(name, whole, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for epochs in (1, 3):
        nnr_jax.train(tiny_config(SETTINGS | {"train.epochs": epochs}), name, quiet=True)
    assert_same_run((tmp_path / name).rename(tmp_path / "plain"), whole)


def test_a_save_that_cannot_be_read_back_replaces_nothing(whole, copy, command, monkeypatch):
    on_call(monkeypatch, checkpoints, "load_arrays", 3, fail(nnr_jax.InputError("damaged")))
    assert command(*arguments(copy, {"train.epochs": 4}))[0] == 2
    assert_same_run(copy, whole)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A run of one epoch that was raised to 10000 by mistake, and stopped in its fourth."""
    assert main(arguments(tmp_path, {"train.epochs": 1})) == 0
    before = nnr_jax.load_run(tmp_path)
    with monkeypatch.context() as patch:
        on_call(patch, Evaluator, "scores", 4, lambda: os.kill(os.getpid(), signal.SIGINT))
        assert main(arguments(tmp_path, {"train.epochs": 10_000})) == 130
    return before


def test_results_stay_until_an_extension_has_new_ones(interrupted, tmp_path):
    run = nnr_jax.load_run(tmp_path)
    assert (run, run.config.train.epochs, run.history["epoch"].max()) == (interrupted, 1, 1)
    assert (
        nnr_jax.evaluate(run, run.config.data.test, quiet=True).splits["test"] == run.splits["test"]
    )
    assert main(arguments(tmp_path, {"train.epochs": 1})) == 0
    assert nnr_jax.load_run(tmp_path) == interrupted


@pytest.mark.usefixtures("interrupted")
def test_a_run_can_end_at_the_epoch_that_it_has_reached(whole, tmp_path, command):
    assert "give 3 or more, or 1 with" in command(*arguments(tmp_path, {"train.epochs": 2}))[2]
    assert main(arguments(tmp_path)) == 0
    assert_same_run(tmp_path, whole)


def test_a_kill_while_results_are_replaced_leaves_them_consistent(copy, monkeypatch):
    on_call(monkeypatch, Workdir, "_finish_publishing", 2, fail(KeyboardInterrupt()))
    assert main(arguments(copy, {"seeds": (0, 1, 2, 3)})) == 130
    run = nnr_jax.load_run(copy)
    assert run.seeds == list(run.config.seeds) == run.by_impression()["seed"].unique().tolist()
    assert len(run.seeds) == 4


def test_auto_precision_adopts_what_is_stored(whole, tmp_path, monkeypatch):
    assert main(arguments(tmp_path, {"train.epochs": 1})) == 0
    monkeypatch.setattr("nnr_jax.runs.config.resolving.best_precision", lambda: "bf16")
    assert main(arguments(tmp_path)) == 0
    assert_same_run(tmp_path, whole)


@pytest.mark.parametrize("content", [b"", b"{}", b"[1]", b'{"seeds": 3}', bytes(64)])
@pytest.mark.parametrize(
    "name",
    [
        "checkpoints/ledger.json",
        "vocabularies/words.json",
        "vocabularies/words.npy",
        "results.json",
        "config.json",
        "run.json",
    ],
)
def test_a_damaged_file_gets_one_line_and_costs_nothing_else(name, content, copy, command):
    (copy / name).write_bytes(content)
    weights, data = snapshot(copy / "checkpoints"), synthetic.cached(TINY) / "test"
    for words in (
        ["evaluate", "--workdir", copy, "--data", data],
        arguments(copy, {"train.epochs": 4}),
    ):
        status, _, errors = command(*words)
        assert (status, errors.count("\n")) == (2, 1)
        assert name in errors
    assert snapshot(copy / "checkpoints") == weights


def test_a_ledger_whose_epochs_do_not_fit_its_checkpoints_is_damaged(copy, command):
    ledger = copy / "checkpoints/ledger.json"
    ledger.write_text(ledger.read_text().replace('"valid_auc"', '"valid_aux"', 1))
    assert "ledger.json is damaged" in command(*arguments(copy, {"train.epochs": 4}))[2]


def test_zeros_in_the_stored_vectors_and_a_missing_ledger_are_noticed(copy, command):
    with (copy / "vocabularies/words.npy").open("r+b") as file:
        file.seek(200)
        file.write(bytes(64))
    with pytest.raises(nnr_jax.InputError, match="not as they were saved"):
        nnr_jax.load_run(copy)
    (copy / "checkpoints/ledger.json").unlink()
    assert "ledger.json is missing" in command(*arguments(copy, {"train.epochs": 4}))[2]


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
    on_call(monkeypatch, Evaluator, "scores", 3, fail(error))
    status, _, errors = command(*arguments(tmp_path))
    assert (status, errors.count("\n")) == (2, 1)
    assert "train.seeds_at_once" in errors
    status, printed, _ = command(*arguments(tmp_path, {"train.seeds_at_once": 1}))
    assert (status, printed.count("epoch 1/3"), printed.count("epoch 2/3")) == (0, 0, 2)


@pytest.mark.slow
def test_sigkill_at_any_moment_changes_nothing(tmp_path):
    def start(path):
        words = arguments(path, EVERY_STEP | {"train.seeds_at_once": 1})
        return subprocess.Popen([sys.executable, "-m", "nnr_jax", *words])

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
