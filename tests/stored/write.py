"""Writes the workdirs that test_stored.py opens, with the release that is on the path.

python tests/stored/write.py FOLDER, and then pack FOLDER as tests/stored/VERSION.tar.xz

`scores/` holds what that release predicts with each run, and `resumed.json` its losses and test
AUC after one more epoch.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd

sys.path.append(str(Path(__file__).parents[1]))

from own_parts import BestMatch, Mean, Words, hinge, top_is_click
from tiny_bert import write_bert

import nnr_jax

MODELS = ("npa", "naml", "nrms", "lstur_ini", "lstur_con", "cennewsrec", "mins", "dkn", "caum")
MODELS += ("tanr", "miner", "fastformer")
SETTINGS = {
    "seeds": (0,),
    "data.train": "data/train",
    "data.test": "data/test",
    "data.word_vectors": "data/synthetic_words.txt",
    "data.history_length": 4,
    "data.title_length": 6,
    "data.entities_length": 2,
    "news.width": 4,
    "news.heads": 2,
    "news.query_width": 3,
    "news.category_width": 2,
    "news.user_width": 2,
    "user.heads": 2,
    "user.query_width": 3,
    "user.user_width": 2,
    "user.interests": 2,
    "user.category_width": 2,
    "train.epochs": 1,
    "train.batch_size": 16,
    "train.learning_rate": 0.01,
    "batching.title_groups": (),
    "batching.history_groups": (),
}
OWN = {"news.encoder": Words(), "user.encoder": Mean(), "objective": hinge}
RUNS = {name: (name, {}) for name in MODELS} | {
    "own": ("nrms", OWN | {"metrics": (top_is_click,)}),
    "scorer": ("naml", {"user.scorer": BestMatch()}),
    "language": ("nrms", {"fusion": "late", "language_model.name": "bert"}),
    "frames": ("nrms", {"fusion": "late"}),
}


def config_of(name, **more):
    model, own = RUNS[name]
    return nnr_jax.load_config(model, SETTINGS | own | more)


def data_of(name):
    """Chinese titles, a vector file with capitals, and a log that ends at seven in the morning."""
    if name != "frames":
        return None
    titles = [
        "今天下雨 rain",
        "明天下雪 snow",
        "足球比赛 cup",
        "篮球比赛 final",
        "下雨比赛 rain cup",
    ]
    articles = pd.DataFrame({"id": range(5), "title": titles})
    times = pd.date_range(end="2024-05-04 07:00", periods=60, freq="h")
    rows = [
        (f"U{number % 4}", time, (number + shown) % 5, int(shown == number % 3))
        for number, time in enumerate(times)
        for shown in range(3)
    ]
    log = pd.DataFrame(rows, columns=["user", "time", "article", "clicked"])
    test = log.assign(time=log["time"] + pd.Timedelta(days=3))
    return nnr_jax.from_frames(articles, log, test=test, word_vectors="cased.txt", quiet=True)


def study_config(**more):
    base = {f"base.{key}": value for key, value in SETTINGS.items()}
    grid = {"models": ("naml",), "fusions": ("late",), "temperatures": (0.1, 0.5)}
    return nnr_jax.load_config("table2", base | grid | more)


def main(folder):
    from nnr_jax.data import synthetic

    folder.mkdir()
    os.chdir(folder)
    sizes = {"users": 20, "articles": 80, "words": 40, "entities": 8, "topics": 2, "word_width": 4}
    synthetic.generate(synthetic.Spec(40, 10, **sizes), Path("data"))
    Path("cased.txt").write_text("Rain 1 2 3\nsnow 3 1 2\nCup 2 2 1\nfinal 1 1 3\n")
    (write_bert(Path("bert")) / "1_Pooling").mkdir()
    Path("bert/1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    resumed = {}
    for name in RUNS:
        run = nnr_jax.train(config_of(name), f"runs/{name}", data=data_of(name), quiet=True)
        nnr_jax.predict(run, "data/test", f"scores/{name}.csv", quiet=True)
        run.save("longer")
        longer = config_of(name, **{"train.epochs": 2})
        run = nnr_jax.train(longer, "longer", data=data_of(name), quiet=True)
        resumed[name] = [*run.history["loss"], *run.frame("test")["auc"]]
        shutil.rmtree("longer")
    nnr_jax.study(study_config(), "study", quiet=True)
    Path("resumed.json").write_text(json.dumps(resumed))
    for path in Path().rglob("config.json"):  # A language model's folder is stored in full.
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
