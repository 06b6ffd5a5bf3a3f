"""The paper's Figure 2: each model's parameters, and the share that late fusion saves.

python experiments/figure2.py table2 figure2.pdf
"""

import argparse

import pandas as pd

import nnr_jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a study's config: table2, table2:quick or a .py file's path")
parser.add_argument("out", help="the figure's file")
arguments = parser.parse_args()

study = nnr_jax.load_config(arguments.config)
data = nnr_jax.load_data(study)


def count(fusion: str) -> pd.DataFrame:
    configs = {
        model: nnr_jax.load_config(study.base, {"model": model, "fusion": fusion})
        for model in study.models
    }
    return pd.DataFrame(
        {name: nnr_jax.prepare(config, data).parameters for name, config in configs.items()}
    ).T


early, late = count("early"), count("late")
saved = 1 - late.sum(axis=1) / early.sum(axis=1)
print(early.assign(saved_by_late_fusion=saved.map("{:.1%}".format)).to_string())

millions = early.rename(columns={"news": "news encoder", "user": "user encoder"}) / 1e6
axes = millions.plot.bar(stacked=True, ylabel="parameters, in millions")
axes.figure.savefig(arguments.out, bbox_inches="tight")
