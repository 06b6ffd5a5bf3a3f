"""How SCL's temperature moves each row's validation score.

python experiments/temperature_sweep.py table2 runs/sweep
"""

import argparse

import nnr_jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a study's config: table2, table2:quick or a .py file's path")
parser.add_argument("workdir")
arguments = parser.parse_args()

config = nnr_jax.load_config(arguments.config, {"objectives": ("scl",)})
report = nnr_jax.study(config, arguments.workdir)
scores = report.sweeps.pivot_table("score", ["model", "fusion"], "temperature")
print(scores.round(4).to_string())
