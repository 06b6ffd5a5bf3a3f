"""Trains one config, and prints each seed's metrics.

python experiments/single_run.py CONFIG WORKDIR
"""

import argparse

import nnr_jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a shipped name, or the path of a .py file")
parser.add_argument("workdir")
arguments = parser.parse_args()

results = nnr_jax.train(nnr_jax.load_config(arguments.config), arguments.workdir)
for split in results.splits:
    print(f"\n{split}\n{results.frame(split).round(4).to_string()}")
