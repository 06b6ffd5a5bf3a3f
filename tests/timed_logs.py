"""Random logs whose times collide, and their signals by a plain loop."""

import math

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-03-01")
# Gaps that put impressions in one second, and on either side of the delay and of each window.
GAPS = (0, 0, 1, 1, 58, 59, 60, 61, 839, 899, 900, 901, 3599, 3600, 21_600, 86_400)
WINDOWS = {"15m": 900, "1h": 3600, "6h": 21_600, "24h": 86_400}
WEEK, OLDEST = 604_800, 172_800
ARTICLES = pd.DataFrame(
    {
        "id": [f"N{number}" for number in range(30)],
        "title": [f"word{number} word{number % 7}" for number in range(30)],
        "category": [f"section{number % 4}" for number in range(30)],
    }
)
CATEGORY = dict(zip(ARTICLES["id"], ARTICLES["category"], strict=True))


def random_log(random, count, start=START, gaps=GAPS, prefix="i"):
    """A row for each impression, in random order. Its clicks have nothing to do with anything."""
    seconds, rows = np.cumsum(random.choice(gaps, count)), []
    for number, second in enumerate(seconds):
        shown = random.choice(ARTICLES["id"][:20], random.integers(2, 7), replace=False)
        clicks = random.choice([0, 1, 1, 1, 1, 2])
        rows.append(
            {
                "impression": f"{prefix}{number}",
                "user": f"U{random.integers(6)}",
                "time": start + pd.Timedelta(seconds=int(second)),
                "history": list(random.choice(ARTICLES["id"][20:], random.integers(5))),
                "candidates": list(shown),
                "labels": list(random.permutation(len(shown)) < clicks),
                "device": random.choice([1, 2, np.nan]),
            }
        )
    return pd.DataFrame(rows).sample(frac=1, random_state=random).reset_index(drop=True)


def three_logs(seed, sizes=(70, 20, 30)):
    """A training, a validation and a test log, each of which follows the one before."""
    random, logs, start = np.random.default_rng(seed), [], START
    for name, size in zip(("train", "valid", "test"), sizes, strict=True):
        logs.append(random_log(random, size, start, prefix=name))
        start = logs[-1]["time"].max() + pd.Timedelta(seconds=1)
    return logs


def plain_signals(log, own, article, delay):
    """Every signal of one article in the impression `own`, straight from its definition."""
    earlier = [
        ((own.time - other.time).total_seconds(), other) for other in log if other.time < own.time
    ]
    showings = [
        {"age": age, "clicked": label, "chance": 1 / len(other.candidates)}
        | {"article": shown == article, "category": CATEGORY[shown] == CATEGORY[article]}
        | {"user": other.user == own.user, "device": str(other.device) == str(own.device)}
        for age, other in earlier
        for shown, label in zip(other.candidates, other.labels, strict=True)
    ]

    def seen(within, *keys, youngest=1):
        alike = [showing for showing in showings if all(showing[key] for key in keys)]
        return [showing for showing in alike if youngest <= showing["age"] < youngest + within]

    def settled(within, *keys):
        return seen(within, *keys, youngest=max(delay, 1))

    def total(name, chosen):
        return sum(showing[name] for showing in chosen)

    def minutes(seconds):
        return math.log1p(min(seconds, OLDEST) / 60)

    signals = {}
    for name, within in (WINDOWS | {"week": WEEK}).items():
        views, known = seen(within, "article"), settled(within, "article")
        signals[f"click_rate_{name}"] = math.log(
            (total("clicked", known) + 0.5) / (len(known) + 10)
        )
        if name in WINDOWS:
            traffic = sum(age <= within for age, _ in earlier)
            signals[f"views_{name}"] = math.log((len(views) + 0.1) / (traffic + 1))
            chances = total("chance", views)
            signals[f"prominence_{name}"] = math.log((chances + 0.01) / (len(views) + 0.1))
    ages, own_ages = (
        [showing["age"] for showing in seen(math.inf, *keys)]
        for keys in (["article"], ["article", "user"])
    )
    liked, read = settled(WEEK, "user", "category"), [CATEGORY[click] for click in own.history]
    return signals | {
        "article_age": minutes(max(ages, default=0)),
        "user_views": math.log1p(len(seen(WEEK, "article", "user"))),
        "user_last_view": minutes(min(own_ages, default=OLDEST)),
        "user_clicks": math.log1p(total("clicked", settled(WEEK, "article", "user"))),
        "user_category_lift": math.log(
            (total("clicked", liked) + 1) / (total("chance", liked) + 1)
        ),
        "list_size": math.log(len(own.candidates)),
        "category_match": read.count(CATEGORY[article]) / max(len(read), 1),
        "on_device": math.log1p(total("clicked", settled(7200, "category", "device"))),
        "all_chances": math.log1p(total("chance", seen(math.inf, "user"))),
    }


def with_another_future(log, moment, random):
    """The log with all from this moment on changed, but for the lists of the moment itself."""
    now = log[log["time"] == moment]
    relabelled = now.assign(labels=[list(np.roll(labels, 1)) for labels in now["labels"]])
    later = log[log["time"] > moment].sample(frac=0.5, random_state=random)
    later = later.assign(labels=[labels[::-1] for labels in later["labels"]], user="U0")
    added = random_log(random, 15, moment, gaps=(0, 0, 0, 1, 3600), prefix="new")
    return pd.concat([added, later, relabelled, log[log["time"] < moment]], ignore_index=True)
