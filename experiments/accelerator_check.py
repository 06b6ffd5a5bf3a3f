"""Checks and times what matters on a GPU, on a generated log of MINDsmall's size.

python experiments/accelerator_check.py runs/check

It starts nothing after five minutes, so run it again until it prints its summary.
"""

import argparse
import importlib.util
from pathlib import Path

import pandas as pd
from benchmark import MODELS
from speed.journal import Journal

from nnr_jax.models import RECIPES

EPOCHS, OBJECTIVES = 25, 2
# Enough to learn the demo data, on which precisions are compared.
LEARNING = {"data.synthetic": "demo", "seeds": (0, 1, 2), "train.epochs": 3}
LEARNING |= {"train.batch_size": 128, "train.learning_rate": 1e-3}
ONE_GROUP = {"batching.title_groups": (), "batching.history_groups": ()}
TOLERANCE = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the measurements")
    parser.add_argument("--models", nargs="+", default=list(RECIPES), choices=list(RECIPES))
    parser.add_argument("--minutes", type=float, default=5, help="start nothing after this")
    parser.add_argument("--set", nargs="+", default=(), metavar="KEY=VALUE", help="other settings")
    given = parser.parse_args()
    journal, own = Journal(given.out, given.minutes), dict(pair.split("=", 1) for pair in given.set)
    print(journal.measure("ours.machine")["name"])

    def settings(fusion: str) -> dict:
        return {"data.synthetic": "small", "fusion": fusion, **own}

    def epoch(model: str, fusion: str) -> dict:
        return journal.measure("ours.epoch", model, settings(fusion))

    nrms = epoch("nrms", "early")
    print(f"NRMS: an epoch of {nrms['seeds']} seeds takes {nrms['epoch_s']:.2f} s (target: 4 s)")
    print(f"  preparing its batches takes {nrms['host_s']:.2f} s (target: less than the epoch)")
    print(f"  the test takes {nrms['test_s']:.2f} s a seed (target: 1 s)", flush=True)
    if importlib.util.find_spec("torch") and not own:
        case = ("nrms", settings("early"), ["train"], str(given.out / "nrms.npz"))
        ours, theirs = (journal.measure(f"{side}.case", *case) for side in ("ours", "baseline"))
        print(
            f"  {ours['train_5'] / theirs['train']:.1f} times the baseline, per seed (target: 10)"
        )

    rows = [(model, fusion) for model in given.models for fusion in ("early", "late")]
    times = pd.DataFrame({row: epoch(*row) for row in rows if row != ("lstur_con", "late")}).T
    with_validation = times["epoch_s"] + times["seeds"] * times["valid_s"]
    # The timed run had two epochs, and all of the compiling, saving and testing.
    times["projected_s"] = OBJECTIVES * (times["run_s"] + (EPOCHS - 2) * with_validation)
    print(times.round(2).to_string())
    hours = times["projected_s"][times.index.isin(MODELS, level=0)].sum() / 3600
    print(f"Table 2, projected from its models among these: {hours:.2f} h (target: 2 h)")

    def auc(model: str, precision: str) -> float:
        chosen = {**LEARNING, **ONE_GROUP, **own, "precision": precision}
        return journal.measure("ours.quality", model, chosen)["auc"]

    precisions = ("fp32", "bf16", "fp16")
    aucs = pd.DataFrame(
        {name: {model: auc(model, name) for model in given.models} for name in precisions}
    )
    aucs["as good"] = aucs[["bf16", "fp16"]].min(axis=1, skipna=False) >= aucs["fp32"] - TOLERANCE
    print(f"Validation AUC by precision (target: within {TOLERANCE} of fp32)\n{aucs.round(4)}")


if __name__ == "__main__":
    main()
