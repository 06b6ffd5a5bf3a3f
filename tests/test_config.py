import types

import jax
import pytest

from nnr_jax.config.loading import load_config, shipped_configs
from nnr_jax.config.resolving import resolve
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
    config = resolve(load_config(name))
    assert resolve(config).to_dict() == config.to_dict()


def test_the_temperature_follows_the_objective_unless_set():
    def temperature(**overrides):
        return resolve(load_config("naml", overrides)).temperature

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
