"""SCL against a cross-entropy whose temperature is tuned in the same way.

With one click the two losses differ only in their temperature, which the paper tunes for SCL alone.

python experiments/tuned_cross_entropy.py table2 runs/tuned
"""

import argparse

import nnr_jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a study's config: table2, table2:quick or a .py file's path")
parser.add_argument("workdir")
arguments = parser.parse_args()

config = nnr_jax.load_config(arguments.config)
config.objectives = config.tuned_objectives = ("ce", "scl")
config.temperatures = (*config.temperatures, 1.0)  # the paper's for cross-entropy
report = nnr_jax.study(config, arguments.workdir)
print(report.effects.query("question == 'SCL against CE'").round(4).to_string(index=False))
