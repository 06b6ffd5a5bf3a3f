"""Several CPU devices, and two processes on loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import config_file, flags, tiny_study

import nnr_jax

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("devices")]
SETTINGS = {"model": "lstur_con", "seeds": (0, 1), "train.user_updates": "rows"}
SHARE_OF_WORK = """
import jax, nnr_jax
from helpers import tiny_config
from nnr_jax.training import replicas
def watched(*arguments, compile_step=replicas.compile_step):
    print(compile_step(*arguments).cost_analysis()["flops"])
replicas.compile_step = watched
config = tiny_config({"fusion": "late", "train.batch_size": 96, "batching.title_groups": ()})
states, _ = next(nnr_jax.prepare(config).steps([0, 1]))
print(states.step.addressable_data(0).size)
"""


FAILING = """
import sys, traceback, nnr_jax
from nnr_jax.training.hosts import on_main_process
coordinator, process = (word.partition("=")[2] for word in sys.argv[1:])
nnr_jax.join_hosts(coordinator, (int(process[0]), 2))
def divide():
    return 1 / 0
try:
    on_main_process(divide)
except ZeroDivisionError:
    print(traceback.format_exc(), "caught")
"""


def python(devices, *words):
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(Path(__file__).parent)}
    words = [sys.executable, *map(str, words)]
    return subprocess.Popen(words, env=os.environ | settings, stdout=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        printed = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return printed


def train(path, epochs):
    words = flags(SETTINGS | {"train.epochs": epochs})
    return ["-m", "nnr_jax", "train", *words, f"--workdir={path}"]


def on_two_hosts(*words):
    with socket.create_server(("127.0.0.1", 0)) as free:
        coordinator = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    return finish(*(python(1, *words, coordinator, f"--process={n}/2") for n in (0, 1)))


def assert_same(path, other):
    one, other = nnr_jax.load_run(path), nnr_jax.load_run(other)
    np.testing.assert_allclose(one.history["loss"], other.history["loss"], rtol=1e-5)
    np.testing.assert_allclose(one.frame(), other.frame(), atol=2e-3)


def test_a_run_moves_from_four_devices_to_two_hosts_to_one_device_and_equals_one_device(tmp_path):
    finish(python(1, *train(tmp_path / "one", 3)))
    finish(python(4, *train(tmp_path / "moving[1]", 1)))
    leader, follower = on_two_hosts(*train(tmp_path / "moving[1]", 2))
    assert "epoch 2/2  seed 1" in leader
    assert "epoch" not in follower
    finish(python(1, *train(tmp_path / "moving[1]", 3)))
    assert_same(tmp_path / "moving[1]", tmp_path / "one")


def test_replicas_spread_first_and_then_their_batches_split():
    (one, together), (four, each) = (
        map(float, finish(python(devices, "-c", SHARE_OF_WORK))[0].split()) for devices in (1, 4)
    )
    assert (together, each) == (2, 1)
    assert four < 0.35 * one


def test_an_exception_on_the_first_host_keeps_its_type_and_traceback_on_the_others():
    for printed in on_two_hosts("-c", FAILING):
        assert re.search(r"in divide\n(.*\n)*ZeroDivisionError", printed)
        assert printed.endswith("caught\n")


def test_a_study_runs_across_hosts_with_one_batch_split_between_them(tmp_path):
    study = tiny_study({"fusions": ("late",), "objectives": ("scl",)}, {"seeds": (0,)})
    path = config_file(tmp_path / "mine.py", study)
    on_two_hosts("-m", "nnr_jax", "study", f"--config={path}", f"--workdir={tmp_path / 'two'}")
    nnr_jax.study(study, tmp_path / "one", quiet=True)
    assert_same(*(next(tmp_path.glob(f"{name}/runs/*")) for name in ("one", "two")))
