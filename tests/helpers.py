"""Tiny data and tiny models."""

import dataclasses
import functools
import json

import jax
import numpy as np

from nnr_jax.batching.chunks import Chunks
from nnr_jax.batching.sampler import Sampler
from nnr_jax.config import resolving
from nnr_jax.config.loading import flatten, load_config
from nnr_jax.data import synthetic
from nnr_jax.data.dataset import load_dataset
from nnr_jax.data.mind import read_folder
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.split import split
from nnr_jax.evaluation import score_log
from nnr_jax.models.build import init_params

TINY = synthetic.Spec(
    120, 40, users=60, articles=400, words=150, entities=30, topics=4, word_width=6
)
TINY_SETTINGS = {
    "seeds": (0,),
    "data.history_length": 8,
    "data.title_length": 14,
    "data.abstract_length": 6,
    "data.entities_length": 3,
    "news.width": 8,
    "news.query_width": 5,
    "news.category_width": 4,
    "news.user_width": 3,
    "user.query_width": 5,
    "user.user_width": 3,
    "user.recent": 5,
    "train.epochs": 2,
    "train.batch_size": 32,
    "batching.title_groups": (10,),
    "batching.history_groups": (4,),
}
ONE_GROUP = {"batching.title_groups": (), "batching.history_groups": ()}


def tiny_config(overrides=(), spec=TINY):
    root = synthetic.cached(spec)
    paths = {"data.train": root / "train", "data.test": root / "test"}
    paths["data.word_vectors"] = root / synthetic.WORD_VECTORS
    return load_config("demo", TINY_SETTINGS | paths | dict(overrides))


class Rig:
    """A run's objects, built as `train` builds them."""

    def __init__(self, overrides=(), spec=TINY):
        self.config = config = resolving.resolve(tiny_config(overrides, spec))
        self.dataset = _dataset(
            synthetic.cached(spec), resolving.fields_of(config), config.data.history_length
        )
        self.model = resolving.model_of(config, self.dataset.vocabularies)
        self.grouping = resolving.grouping_of(config, self.model)
        self.pretrained = resolving.pretrained_of(config, self.model, self.dataset.vocabularies)
        self.learner = resolving.learner_of(config, self.model, steps_per_epoch=3)
        self.replica = resolving.replica_of(config, 0)
        self.log = self.dataset.logs["train"]

    @functools.cached_property
    def params(self):
        """Jittered, so that no bias or user vector hides behind its initial zeros."""
        params = jax.jit(init_params, static_argnums=0)(
            self.model, jax.random.key(0), self.pretrained
        )
        random = np.random.default_rng(0)
        return jax.tree.map(
            lambda array: np.asarray(array) + random.normal(0, 0.1, array.shape).astype("f"), params
        )

    def sampler(self, log=None, batch_size=None):
        return Sampler(
            log or self.log, self.grouping, batch_size or self.config.train.batch_size, 4
        )

    def scores(self, log, params=None, **grouping):
        chunks = Chunks.of(log, dataclasses.replace(self.grouping, **grouping))
        return score_log(self.model, params or self.params, chunks)


@functools.cache
def _dataset(root, fields, history_length):
    paths = {name: root / name for name in ("train", "test")}
    return load(paths, fields, root / synthetic.WORD_VECTORS, history_length=history_length)


def load(paths, fields, vectors=None, note=lambda _: None, history_length=50):
    folders = {name: [read_folder(path, history_length)] for name, path in paths.items()}
    return load_dataset(split(folders, note), fields, vectors, note)


def flags(overrides=()):
    """The tiny config as arguments of `nnr-jax train`."""
    settings = flatten(tiny_config(overrides))
    return ["--config=demo", *(f"--config.{key}={value}" for key, value in settings)]


def ragged(rows, dtype=np.int32):
    values = np.array([value for row in rows for value in row], dtype)
    return Ragged.from_lengths(values, np.array([len(row) for row in rows]))


def as_lists(rows):
    return [rows[index].tolist() for index in range(len(rows))]


def take(log, rows):
    rows = np.asarray(rows)
    return dataclasses.replace(
        log, impressions=log.impressions.take(rows), user_ids=log.user_ids[rows]
    )


def with_columns(log, **columns):
    return dataclasses.replace(log, impressions=dataclasses.replace(log.impressions, **columns))


def with_four_non_clicks(log):
    """Leaves negative sampling no choice: every click gets the same four."""
    labels = log.impressions.labels
    log = take(log, np.flatnonzero(labels.count(~labels.values) >= 4))
    labels, candidates = log.impressions.labels, log.impressions.candidates
    kept = np.concatenate([row | (np.cumsum(~row) <= 4) for row in map(np.array, as_lists(labels))])
    return with_columns(log, labels=labels.where(kept), candidates=candidates.where(kept))


def first(tree):
    return jax.tree.map(lambda array: array[0], tree)


def news_row(name, title, category="news", abstract="", entities=()):
    return "\t".join([name, category, category, title, abstract, "", json.dumps(entities), "[]"])


def entity(name, offset, form, confidence=1.0):
    keys = ("WikidataId", "Confidence", "OccurrenceOffsets", "SurfaceForms")
    return dict(zip(keys, (name, confidence, [offset], [form]), strict=True))


def behavior_row(number, history, candidates, user="U1", time="11/9/2019 6:42:51 PM"):
    return "\t".join([str(number), user, time, history, candidates])


def write_folder(path, news, behaviors):
    path.mkdir(parents=True, exist_ok=True)
    (path / "news.tsv").write_text("\n".join(news) + "\n", encoding="utf-8")
    (path / "behaviors.tsv").write_text("\n".join(behaviors) + "\n", encoding="utf-8")
    return path


def tiny_study(overrides=(), base=()):
    """NAML in pairs of replicas, so that few steps compile."""
    settings = {"seeds": (0, 1), "train.seeds_at_once": 2, "train.learning_rate": 0.03}
    run = tiny_config(settings | ONE_GROUP | dict(base))
    study = {"models": ("naml",), "temperatures": (0.1, 0.5), **dict(overrides)}
    return load_config("table2", {f"base.{key}": value for key, value in flatten(run)} | study)


def config_file(path, config):
    path.write_text(f"def get_config():\n    return {config.to_dict()!r}\n")
    return path
