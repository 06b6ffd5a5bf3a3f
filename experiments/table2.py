"""The paper's Table 2, and its three questions.

python experiments/table2.py table2 runs/table2
"""

import argparse

import nnr_jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a study's config: table2, table2:quick or a .py file's path")
parser.add_argument("workdir")
arguments = parser.parse_args()

report = nnr_jax.study(arguments.config, arguments.workdir)
print(report.effects.round(4).to_string(index=False))
