"""Times the counting of a log's signals, and a training step with and without them.

nnr-jax generate --size=large --out=large
python experiments/signals_speed.py nrms feedback data.train=large/train data.word_vectors=None
"""

import argparse
import os
import resource
import tempfile
import time

import jax
import numpy as np

import nnr_jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a run's config, or a .py file's path")
parser.add_argument("protocol", choices=("exposure", "feedback"))
parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
parser.add_argument("--steps", type=int, default=30)
arguments = parser.parse_args()

settings = dict(pair.split("=", 1) for pair in arguments.settings)
plain, timely = (
    nnr_jax.load_config(arguments.config, settings | {"signals": protocol})
    for protocol in ("none", arguments.protocol)
)
data = nnr_jax.load_data(plain)
without = nnr_jax.prepare(plain, data)

with tempfile.TemporaryDirectory() as empty_cache:
    os.environ["NNR_JAX_CACHE"] = empty_cache
    started = time.perf_counter()
    with_signals = nnr_jax.prepare(timely, data)
    seconds = time.perf_counter() - started
candidates = sum(len(log.impressions.candidates.values) for log in without.logs.values())
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB.
print(f"{candidates:,} candidates: {seconds:.1f} s; the process has used {peak:.1f} GB at most")

# The two take turns, so that a change in the machine's pace meets both. Medians skip compiling.
steppers = [setup.steps([0]) for setup in (without, with_signals)]
times = np.zeros((arguments.steps, len(steppers)))
for step, side in np.ndindex(times.shape):
    started = time.perf_counter()
    jax.block_until_ready(next(steppers[side]))
    times[step, side] = time.perf_counter() - started
before, after = 1000 * np.median(times, axis=0)
print(f"a step: {before:.1f} ms without signals, {after:.1f} ms with ({after / before - 1:+.1%})")
