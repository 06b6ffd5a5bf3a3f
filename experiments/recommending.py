"""Times the ranker over 50,000 generated articles, with untrained models of the paper's sizes.

python experiments/recommending.py nrms naml nrms:late
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import nnr_jax

USERS, CLICKS, CANDIDATES, ADDED = 1000, 50, 200, 100
UNTRAINED = {"seeds": (0,), "train.epochs": 0, "train.validate_untrained": True}
ONE_GROUP = {"batching.title_groups": (), "batching.history_groups": ()}


def milliseconds(action: Callable[[int], object]) -> float:
    """The median time of calls that each get their number. The first compiles, and is left out."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < arguments.seconds:
        started = time.perf_counter()
        action(len(times))
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times[1:]))


def measure(name: str) -> dict[str, float]:
    (model, _, fusion), count = name.partition(":"), arguments.articles
    chosen = {"fusion": fusion or "early", "data.synthetic": "demo"}
    run = nnr_jax.train(nnr_jax.load_config(model, chosen | UNTRAINED | ONE_GROUP), quiet=True)
    random = np.random.default_rng(0)
    articles = run.ranker().articles.sample(count, replace=True, random_state=random)
    articles = articles.assign(id=[f"A{number}" for number in range(count)]).reset_index(drop=True)
    ranker, ids = run.ranker(articles=articles), articles["id"].tolist()
    histories = [random.choice(ids, CLICKS).tolist() for _ in range(USERS)]

    def request(number: int, candidates: list[str] | None = None) -> pd.DataFrame:
        return ranker.recommend(histories[number % USERS], candidates=candidates, user="U1")

    def add(number: int) -> None:
        ranker.add_articles(articles[:ADDED].assign(id=[f"B{number}-{n}" for n in range(ADDED)]))
        request(number, [f"B{number}-0"])  # This waits for their vectors.

    times = {
        "a request": milliseconds(request),
        f"among {CANDIDATES}": milliseconds(lambda number: request(number, ids[:CANDIDATES])),
    }
    if times["a request"] < 100:
        everyone = dict(enumerate(histories))
        times[f"{USERS} users"] = milliseconds(lambda _: ranker.recommend_many(everyone))
    return times | {f"adding {ADDED}": milliseconds(add)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", nargs="+", help="a run's config, or CONFIG:late")
parser.add_argument("--articles", type=int, default=50_000)
parser.add_argument("--seconds", type=float, default=2, help="for each measurement")
arguments = parser.parse_args()

table = pd.DataFrame({name: measure(name) for name in arguments.models}).T
print(f"Milliseconds\n{table.round(1).to_string()}")
