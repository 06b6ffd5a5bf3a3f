"""Times models under both fusions at their full sizes, beside the same in ordinary PyTorch.

python experiments/benchmark.py runs/benchmark --train=DIR --test=DIR
python experiments/benchmark.py runs/later --models tanr miner fastformer minilm minilm_top2

Without data it generates a log of MINDsmall's size. The same command goes on where it stopped.
The baseline needs `pip install ".[benchmark]"`.
"""

import argparse
import importlib.util
import math
from pathlib import Path

import pandas as pd
from speed.journal import Journal

from nnr_jax.models import RECIPES

# The models of Iana et al. (2023).
MODELS = tuple(name for name, recipe in RECIPES.items() if recipe.scl_temperatures)
# The others, with the config and the settings of each.
TOP_TWO = {"language_model.tuned_layers": 2, "train.batch_size": 512}
LATER: dict[str, tuple[str, dict]] = {
    name: (name, {}) for name in (*RECIPES, "minilm") if name not in MODELS
}
LATER["minilm_top2"] = ("minilm", TOP_TWO)
# Under late fusion, each of these is the other.
TWINS = {"lstur_con": "lstur_ini", "miner": "nrms"}
STAGES = ("train", "evaluate", "predict")
LEGEND = """Rates are impressions a second. `_5` is for five seeds, with the rate summed over them.
`useful` is the share of the matrix-product rate that a step's necessary products reach."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the measurements")
    parser.add_argument("--train", help="a folder or zip of MIND or EB-NeRD")
    parser.add_argument("--test", help="another")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=(*MODELS, *LATER))
    parser.add_argument(
        "--fusions", nargs="+", default=("early", "late"), choices=("early", "late")
    )
    parser.add_argument("--stages", nargs="+", default=STAGES, choices=STAGES)
    parser.add_argument("--no_baseline", action="store_true")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start nothing after this")
    given = parser.parse_args()
    if bool(given.train) != bool(given.test):
        parser.error("give both --train and --test, or neither")

    journal = Journal(given.out, given.minutes)
    machine = journal.measure("ours.machine")
    print(f"{machine['name']}: {machine['flops'] / 1e9:,.0f} GFLOP/s in a large matrix product")
    data = {"data.train": given.train, "data.test": given.test, "data.synthetic": "small"}
    with_baseline = not given.no_baseline and importlib.util.find_spec("torch")
    rows = {}
    for model, fusion in [(model, fusion) for model in given.models for fusion in given.fusions]:
        config, own = LATER.get(model, (model, {}))
        is_twin = fusion == "late" and TWINS.get(model) in given.models
        if is_twin or (config, fusion) == ("minilm", "early"):
            continue
        case = (
            config,
            {**data, **own, "fusion": fusion},
            list(given.stages),
            str(given.out / f"{model}-{fusion}.npz"),
        )
        row = dict(journal.measure("ours.case", *case))
        if "train" in row:
            row["useful"] = row.pop("useful_flops") * row["train"] / machine["flops"]
        if with_baseline:
            row |= {
                f"torch_{key}": value
                for key, value in journal.measure("baseline.case", *case).items()
            }
        rows[model, fusion] = row
        print(f"timed {model}, {fusion} fusion", flush=True)

    table = pd.DataFrame.from_dict(rows, "index").rename_axis(["model", "fusion"])
    for ours, theirs in (("train", "train"), ("evaluate", "evaluate"), ("evaluate", "cached")):
        if f"torch_{theirs}" in table:
            table[f"times_torch_{theirs}"] = table[ours] / table[f"torch_{theirs}"]
    table.to_csv(given.out / "benchmark.csv")
    print(f"{table.round(2).to_string(line_width=120)}\n\n{LEGEND}")


if __name__ == "__main__":
    main()
