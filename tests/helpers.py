"""Tiny data and tiny models."""

import dataclasses
import functools

import chex
import jax
import numpy as np
import pandas as pd
from mind_files import TINY, as_lists

import nnr_jax
from nnr_jax import load_config, notes
from nnr_jax.batching.evaluation import Chunks
from nnr_jax.batching.negatives import Sampling
from nnr_jax.batching.training import Sampler
from nnr_jax.data import synthetic
from nnr_jax.data.encoding import encode_splits
from nnr_jax.data.pair_features import pair_features
from nnr_jax.data.ragged import Ragged
from nnr_jax.data.readers import ParseOptions
from nnr_jax.evaluation.evaluator import score_log
from nnr_jax.models.build import NOTHING_PRETRAINED, init_params
from nnr_jax.runs.config.config import asked_values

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


@functools.cache
def tiny_data(spec=TINY):
    return nnr_jax.load_data(tiny_config(spec=spec), quiet=True)


@functools.cache
def tiny_vectors(spec=TINY):
    """A file with a vector for each article, which tells its category."""
    articles = tiny_data(spec).articles().articles
    codes, categories = pd.factorize(articles["category"])
    random, path = np.random.default_rng(0), synthetic.cached(spec).with_suffix(".npz")
    vectors = random.normal(size=(len(categories), 6))[codes] + random.normal(
        0, 0.1, (len(codes), 6)
    )
    np.savez(path, ids=articles["id"].to_numpy(str), vectors=vectors)
    return path


class Rig:
    """A run's objects, built as `train` builds them."""

    def __init__(self, overrides=(), spec=TINY):
        self.setup = setup = nnr_jax.prepare(tiny_config(overrides, spec), tiny_data(spec))
        self.recommender, self.grouping = setup.recommender, setup.experiment.grouping
        self.logs, self.log, self.vocabularies = setup.logs, setup.logs["train"], setup.vocabularies
        self.replica = setup.experiment.replica(0)

    @property
    def config(self):
        return self.setup.config

    @property
    def model(self):
        return self.setup.stepper.model

    def on(self, sampler, **replica):
        """The model that takes steps on this sampler's articles."""
        own = {
            "catalogue": sampler.articles.catalogue,
            "defaults": self.replica._replace(**replica),
        }
        return dataclasses.replace(self.model, pretrained=NOTHING_PRETRAINED, **own)

    @functools.cached_property
    def params(self):
        """Jittered, so that no bias or user vector hides behind its initial zeros."""
        params = jax.jit(init_params, static_argnums=0)(
            self.recommender, jax.random.key(0), self.model.pretrained
        )
        random = np.random.default_rng(0)
        return jax.tree.map(
            lambda array: np.asarray(array) + random.normal(0, 0.1, array.shape).astype("f"), params
        )

    def sampler(self, log=None, batch_size=None):
        return Sampler(
            log or self.log, self.grouping, batch_size or self.config.train.batch_size, Sampling(4)
        )

    def scores(self, log, params=None, **grouping):
        chunks = Chunks.of(log, dataclasses.replace(self.grouping, **grouping))
        return score_log(self.recommender, params or self.params, chunks)


def load(paths, fields, vectors=None):
    """The encoded logs and the vocabularies of some folders. Notes are printed."""
    with notes.showing(True):
        data = nnr_jax.Data.find({**load_config("nrms").data, **paths, "word_vectors": vectors})
        return encode_splits(data.logs(ParseOptions()), fields, vectors)


def asked(config):
    return {key: value for key, value in asked_values(config).items() if value is not None}


def snapshot(path):
    """Every file below a folder, with its content."""
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def on_call(monkeypatch, owner, name, number, action):
    """Runs an action before one call of a function, and gives a list that counts the calls."""
    original, calls = getattr(owner, name), []

    @functools.wraps(original)
    def wrapped(*arguments, **options):
        calls.append(None)
        if len(calls) == number:
            action()
        return original(*arguments, **options)

    wrapped.lower = getattr(original, "lower", None)
    wrapped.clear_cache = getattr(original, "clear_cache", None)
    monkeypatch.setattr(owner, name, wrapped)
    return calls


def fail(error):
    def action():
        raise error

    return action


def flags(overrides=()):
    """The tiny config as arguments of `nnr-jax train`."""
    settings = (asked(tiny_config(overrides)) | dict(overrides)).items()
    return ["--config=demo", *(f"--config.{key}={value}" for key, value in settings)]


def ragged(rows, dtype=np.int32):
    values = np.array([value for row in rows for value in row], dtype)
    return Ragged.from_lengths(values, np.array([len(row) for row in rows]))


def take(log, rows):
    rows = np.asarray(rows)
    features = {name: values.take(rows) for name, values in log.pair_features.items()}
    return dataclasses.replace(
        log,
        impressions=log.impressions.take(rows),
        user_ids=log.user_ids[rows],
        pair_features=features,
        signals=log.signals and log.signals.only(rows),
    )


def with_columns(log, **columns):
    changed = dataclasses.replace(log.impressions, **columns)
    features = pair_features(log.pair_features, changed.history, changed.candidates)
    return dataclasses.replace(log, impressions=changed, pair_features=features)


def with_four_non_clicks(log):
    """Leaves negative sampling no choice: every click gets the same four."""
    labels = log.impressions.labels
    log = take(log, np.flatnonzero(labels.count(~labels.values) >= 4))
    labels, candidates = log.impressions.labels, log.impressions.candidates
    kept = np.concatenate([row | (np.cumsum(~row) <= 4) for row in map(np.array, as_lists(labels))])
    return with_columns(log, labels=labels.where(kept), candidates=candidates.where(kept))


def first(tree):
    return jax.tree.map(lambda array: array[0], tree)


def tiny_study(overrides=(), base=()):
    """NAML in pairs of replicas, so that few steps compile."""
    settings = {"seeds": (0, 1), "train.seeds_at_once": 2, "train.learning_rate": 0.03}
    run = tiny_config(settings | ONE_GROUP | dict(base))
    study = {"models": ("naml",), "temperatures": (0.1, 0.5), **dict(overrides)}
    return load_config(
        "table2", {f"base.{key}": value for key, value in asked(run).items()} | study
    )


def config_file(path, config):
    path.write_text(f"def get_config():\n    return {asked(config)!r}\n")
    return path


def assert_same_run(run, other):
    """Two runs have the same history, but for its times, and the same results and weights."""
    times = ["train_seconds", "compile_seconds", "replicas"]
    pd.testing.assert_frame_equal(*(own.history.drop(columns=times) for own in (run, other)))
    assert run.to_json() == other.to_json()
    chex.assert_trees_all_equal(run.ranker().params, other.ranker().params)
