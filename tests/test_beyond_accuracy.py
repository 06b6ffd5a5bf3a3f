import dataclasses
from math import log

import numpy as np
import pyarrow as pa
import pytest
from helpers import ONE_GROUP, ragged, tiny_config

import nnr_jax
from nnr_jax.data.tables import Impressions
from nnr_jax.evaluation.beyond_accuracy import BeyondAccuracy

# Of the articles 0 to 5. Only their being equal or not matters.
CATEGORIES = np.array([7, 7, 2, 4, 2, 4])


def log_of(users, history, candidates, labels):
    lists = {"history": ragged(history), "candidates": ragged(candidates)}
    empty = Impressions.empty()
    return dataclasses.replace(empty, users=pa.array(users), labels=ragged(labels, bool), **lists)


def test_each_metric_equals_a_value_worked_out_by_hand():
    shown = log_of(
        users=["a", "b", "a"],
        history=[[0, 1, 1, 2], [], [0]],
        candidates=[[3, 0, 2, 1, 4], [0, 3], [2]],
        labels=[[0, 1, 0, 0, 0], [1, 0], [0]],
    )
    scores = ragged([[0, 4, 2, 3, 1], [1, 2], [5]], np.float32)
    # The top three are [0, 1, 2], [3, 0] and [2]. Article 0 has two readers, 1 and 2 have one.
    each, whole = BeyondAccuracy(shown, CATEGORIES, (1, 3)).measure(scores)
    half_new = 1 - log(2) / log(3)
    expected = {
        "diversity@1": [0, 0, 0],
        "diversity@3": [(2 / 3 * log(3 / 2) + log(3) / 3) / log(3), log(2) / log(3), 0],
        "personalisation@1": [(3 / 4) / (1 + 1 / 4), np.nan, 0],
        "personalisation@3": [(2 / 3 + 1 / 4) / (3 / 4 + 1 / 3), np.nan, 0],
        "novelty@1": [0, 1, half_new],
        "novelty@3": [2 * half_new / 3, 1 / 2, half_new],
    }
    assert each.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(each[name], values, atol=1e-12, err_msg=name)
    assert whole == {"coverage@1": 3 / 5, "coverage@3": 4 / 5}


def test_ties_do_not_favour_the_order_of_the_file():
    count = 2000
    shown = log_of(["a"] * count, [[0]] * count, [[1, 2, 3]] * count, [[1, 0, 0]] * count)
    each, _ = BeyondAccuracy(shown, CATEGORIES, (1,)).measure(ragged([[0, 0, 0]] * count, "f"))
    assert each["personalisation@1"].mean() == pytest.approx(1 / 3, abs=0.03)


def test_one_category_has_no_diversity_and_an_empty_list_no_metrics():
    shown = log_of(["a", "b"], [[0], [0]], [[0, 1], []], [[1, 0], []])
    each, _ = BeyondAccuracy(shown, np.zeros(2, int), (2,)).measure(ragged([[1, 2], []], "f"))
    np.testing.assert_array_equal(each["diversity@2"], [np.nan, np.nan])
    np.testing.assert_array_equal(each["personalisation@2"], [1, np.nan])
    assert np.isnan(each["novelty@2"]).tolist() == [False, True]


def test_they_reach_results_comparisons_and_reports():
    settings = {**ONE_GROUP, "seeds": (0, 1), "top_k": (3,), "train.select_by": "diversity@3"}
    run = nnr_jax.train(tiny_config(settings), quiet=True)
    names = ["diversity@3", "personalisation@3", "novelty@3", "coverage@3"]
    assert run.frame()[names].stack().between(0, 1, "neither").all()
    by_epoch = run.history.groupby("seed")["valid_diversity@3"].max()
    assert run.frame("valid")["diversity@3"].tolist() == pytest.approx(by_epoch.tolist())
    assert nnr_jax.compare(run, run, metric="novelty@3").verdict == "equivalent"
    tables = nnr_jax.report(run).tables
    assert [column.title for column in tables["beyond_accuracy"].columns[1:5]] == names
    assert "diversity@3" not in repr(tables["results"].columns)
    rows = {row[0]: row[2] for row in tables["beyond_accuracy"].rows}
    assert float(rows["Category match"]) > float(rows["Random"])
