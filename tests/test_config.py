import copy
import json
import pickle
import types

import jax
import optax
import pytest

from nnr_jax.runs.config.loading import load_config, shipped_configs
from nnr_jax.runs.config.resolving import resolve
from nnr_jax.runs.config.settings import Settings
from nnr_jax.training.precision import best_precision


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--config=nrsm", ["'nrsm'", "demo", "nrms"]),
        ("--config=table2", ["nnr-jax study"]),
        ("--config=table2:huge", ["small, large, quick"]),
        ("--config=nrms:quick", ["no variants"]),
        ("--config.compare.metric=paper_auc", ["compare.metric", "paper_mrr"]),
        ("--config.fusoin=late", ["'fusoin'", "did you mean fusion?", "objective"]),
        ("--config.train.epoch=3", ["did you mean train.epochs?", "batch_size"]),
        ("--config.epochs=3", ["did you mean train.epochs?"]),
        ("--config.train=3", ["config.train has", "epochs"]),
        ("--config.model.width=3", ["'model.width'"]),
        ("--config.fusion=lat", ["fusion", "'lat'", "early, late"]),
        ("--config.precision=fp8", ["auto, fp32, bf16, fp16"]),
        ("--config.news.views=title,body", ["'body'", "abstract"]),
        ("--config.train.epochs=many", ["train.epochs", "'many'", "whole number"]),
        ("--config.train.epochs=2.5", ["whole number"]),
        ("--config.train.epochs=None", ["train.epochs cannot be None"]),
        ("--config.train.batch_size=0", ["train.batch_size", "above 0"]),
        ("--config.temperature=-1", ["temperature", "above 0"]),
        ("--config.news.dropout=1", ["news.dropout"]),
        ("--config.scl_weight=1.5", ["scl_weight", "from 0 to 1"]),
        ("--config.train.epochs=0", ["train.epochs", "above 0"]),
        ("--config.compare.metric=coverage@5", ["compare.metric", "novelty@5"]),
        ("--config.seeds=(0,0)", ["seeds", "twice"]),
        ("--config.seeds=(a,)", ["seeds", "whole numbers"]),
        ("--config.seeds=()", ["seeds", "empty"]),
        ("--config.train.weight_decay=0.1", ["adamw"]),
        ("--config.data.train=nowhere", ["data.train", "nowhere does not exist"]),
        ("--config.data.synthetic=None", ["no training data"]),
        ("--config.fusion", ["needs a value"]),
        ("--epochs=3", ["--epochs=3"]),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(flag, words, command, tmp_path):
    status, printed, errors = command("train", "--config=demo", "--workdir", tmp_path / "run", flag)
    assert (status, printed, errors.count("\n")) == (2, "", 1)
    assert all(word in errors for word in words), errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["(0,1)", "0,1", "[0, 1]", "(0, 1,)"])
def test_tuples_are_read_as_people_type_them(text):
    assert load_config("nrms", {"seeds": text}).seeds == (0, 1)


@pytest.mark.parametrize("name", sorted(set(shipped_configs()) - {"table2", "minilm"}))
def test_shipped_configs_resolve_to_a_fixed_point(name):
    settings = resolve(name)
    assert (
        resolve(settings.to_config())
        == settings
        == Settings.from_json(json.loads(json.dumps(settings.to_json())))
    )


def test_each_model_has_a_config_module():
    from nnr_jax.configs import caum, naml

    assert (naml.get_config().model, caum.get_config().train.batch_size) == ("naml", 64)


@pytest.mark.parametrize(
    "copied",
    [lambda config: config, copy.deepcopy, lambda config: pickle.loads(pickle.dumps(config))],
)
def test_what_was_derived_follows_a_new_model_and_objective(copied):
    before = copied(resolve(load_config("nrms", {"news.query_width": 7})).to_config())
    assert (before.news.encoder, before.news.width, before.temperature) == ("nrms", 300, 1)
    after = resolve(load_config(before, {"model": "caum", "objective": "scl"}))
    assert after == resolve(load_config("caum", {"objective": "scl", "news.query_width": 7}))
    stored = json.loads(json.dumps(resolve(before).to_json()))
    assert resolve(load_config(stored, {"model": "caum", "objective": "scl"})) == after
    before.model = "dkn"
    assert (resolve(before)["user.encoder"], resolve(before)["train.batch_size"]) == ("dkn", 256)


def test_a_value_that_is_assigned_stays_even_if_it_equals_the_derived_one():
    config = resolve("nrms").to_config()
    config.temperature = 1.0
    config.train.update(batch_size=512)
    settings = resolve(load_config(config, {"model": "caum", "objective": "scl"}))
    assert (settings["temperature"], settings["train.batch_size"]) == (1, 512)


@pytest.mark.parametrize(
    ("overrides", "unused"),
    [
        ({"news.window": 5, "user.recent": 3, "user.dropout": 0.1}, ["news.window", "user.recent"]),
        ({"news.category_width": 5, "scl_weight": 0.2}, ["news.category_width", "scl_weight"]),
        (
            {"fusion": "late", "user.heads": 3, "user.encoder": "naml"},
            ["user.encoder", "user.heads"],
        ),
        (
            {"data.abstract_length": 9, "train.user_updates": "rows"},
            ["data.abstract_length", "train.user_updates"],
        ),
        ({"train.optimizer": optax.sgd(0.1), "train.learning_rate": 1}, ["train.learning_rate"]),
        ({"model": "caum", "data.entities_length": 2, "news.category_width": 5}, []),
    ],
)
def test_settings_without_effect_are_named(overrides, unused):
    assert resolve(load_config("nrms", overrides)).asked_in_vain == unused


def test_the_temperature_follows_the_objective_unless_set():
    def temperature(**overrides):
        return resolve(load_config("naml", overrides))["temperature"]

    assert temperature() == 1
    assert temperature(objective="scl") == 0.24
    assert temperature(temperature="2") == 2
    assert (temperature(objective="mix"), temperature(objective="bpr")) == (0.24, 1)
    assert temperature(objective="scl", model="tanr") == 0.1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train.epoch = 3", "did you mean train.epochs?"),
        ("train.epochs = 'x'", "epochs"),
        ("trian.epochs = 3", "trian"),
    ],
)
def test_a_mistake_in_a_users_file_is_named(line, cause, command, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from nnr_jax.configs import naml\n"
        f"def get_config():\n    config = naml.get_config()\n    config.{line}\n    return config\n"
    )
    status, _, errors = command("train", "--config", path)
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [("cpu", "", "fp32"), ("gpu", "7.0", "fp16"), ("gpu", "10.0", "bf16"), ("tpu", "", "bf16")],
)
def test_auto_precision(platform, capability, expected, monkeypatch):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert best_precision() == expected
