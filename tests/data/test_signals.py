"""Signals equal their definitions, and know nothing of their own time or of later ones."""

import ebnerd_files
import numpy as np
import pandas as pd
import pytest
from timed_logs import ARTICLES, START, plain_signals, three_logs, with_another_future

import nnr_jax
from nnr_jax import InputError, count
from nnr_jax.data.readers import ParseOptions, read_log
from nnr_jax.data.signals import blocks, lookup, table

OWN = (
    count("on_device", "clicks", by=("category", "device"), within=7200),
    count("all_chances", "chances", by="user"),
)
KEY = ["impression", "article"]
LONG = {"candidates": "article", "labels": "clicked"}


def prepared(logs, articles=ARTICLES, **settings):
    train, valid, test = logs
    data = nnr_jax.from_frames(articles, train, valid=valid, test=test, quiet=True)
    config = {"signals": "feedback", "news.views": ("category",), **settings}
    return nnr_jax.prepare(nnr_jax.load_config("timely", config), data)


def signals(logs, articles=ARTICLES, **settings):
    """The signals of all three splits, by impression and article."""
    setup = prepared(logs, articles, **settings)
    return pd.concat(map(setup.signals, setup.logs)).set_index(KEY).sort_index()


@pytest.mark.parametrize(("seed", "delay", "block"), [(0, 60, 1 << 19), (1, 0, 40), (2, 900, 100)])
def test_signals_equal_a_plain_loop(seed, delay, block, monkeypatch):
    for module in (blocks, table):
        monkeypatch.setattr(module, "BLOCK", block)
    logs = three_logs(seed)
    found = signals(logs, signals_delay=delay, signals_counts=OWN)
    rows = list(pd.concat(logs).itertuples())
    expected = pd.DataFrame(
        {"impression": row.impression, "article": article}
        | plain_signals(rows, row, article, delay)
        for row in rows
        for article in row.candidates
    ).set_index(KEY)
    relative = expected - expected.groupby("impression").transform("mean")
    expected = expected.join(relative.add_prefix("relative_")).loc[found.index]
    assert len(found) < sum(len(row.candidates) for row in rows)  # Some only count.
    assert set(found) - set(expected) == {"user", "time", "clicked"}
    np.testing.assert_allclose(found[list(expected)], expected, atol=0.008)


def test_an_article_outside_the_list_has_the_signals_of_the_plain_loop():
    logs = three_logs(3)
    setup, rows = prepared(logs), list(pd.concat(logs).itertuples())
    log, names = setup.logs["test"], setup.experiment.parts.signals.names
    every = np.arange(len(log.articles))
    for number, own in enumerate(rows[-3:], len(logs[2]) - 3):
        found = log.signals.of_pairs(np.full(len(every), number), every)["signals"]
        expected = pd.DataFrame(plain_signals(rows, own, id_, 60) for id_ in log.articles.ids)
        np.testing.assert_allclose(found[:, : len(names)], expected[list(names)], atol=0.008)


@pytest.mark.parametrize("seed", range(12))
def test_nothing_at_or_after_its_time_changes_an_impressions_signals(seed):
    logs, random = three_logs(seed), np.random.default_rng(seed)
    split, settings = seed % 3, {"signals_counts": OWN, "signals_delay": 60 * (seed % 2)}
    before = signals(logs, **settings)
    moment = logs[split]["time"].sort_values().iloc[random.integers(10, len(logs[split]) - 2)]
    logs[split] = with_another_future(logs[split], moment, random)
    after = signals(logs, **settings)

    past = before[before["time"] <= moment].drop(columns="clicked")
    pd.testing.assert_frame_equal(after.loc[past.index, list(past)], past, check_exact=True)
    later = before[before["time"] > moment].index.intersection(after.index)
    assert not after.loc[later, "views_24h"].equals(before.loc[later, "views_24h"])


@pytest.mark.parametrize(("protocol", "labels_matter"), [("exposure", False), ("feedback", True)])
def test_only_feedback_reads_the_labels_of_evaluated_impressions(protocol, labels_matter):
    train, *evaluated = three_logs(0)
    others = [log.assign(labels=[row[::-1] for row in log["labels"]]) for log in evaluated]
    one, other = (signals([train, *own], signals=protocol) for own in (evaluated, others))
    assert one.drop(columns="clicked").equals(other.drop(columns="clicked")) != labels_matter


def test_the_order_of_rows_and_of_candidates_and_the_share_trained_on_change_nothing():
    logs = three_logs(1)
    backwards = [
        log[::-1].assign(**{name: log[name].str[::-1] for name in ("candidates", "labels")})
        for log in logs
    ]
    whole, share = signals(logs), signals(logs, **{"data.fraction": 0.5})
    pd.testing.assert_frame_equal(signals(backwards), whole, check_exact=True)
    assert len(share) < len(whole)
    pd.testing.assert_frame_equal(share, whole.loc[share.index], check_exact=True)


def test_impressions_that_validation_and_test_share_count_once():
    train, valid, _ = three_logs(2)
    setup = prepared([train, valid, valid])
    pd.testing.assert_frame_equal(setup.signals("test"), setup.signals("valid"))


def test_an_age_counts_from_publication_only_if_that_is_earlier():
    logs = three_logs(0)
    times = np.where(
        ARTICLES.index % 2, START - pd.Timedelta(days=3), START + pd.Timedelta(days=900)
    )
    dated = signals(logs, ARTICLES.assign(published_time=pd.to_datetime(times)))["article_age"]
    is_old = dated.index.get_level_values("article").str[1:].astype(int) % 2 == 1
    np.testing.assert_allclose(dated[is_old], np.log1p(2 * 24 * 60), atol=0.004)
    assert dated[~is_old].equals(signals(logs)["article_age"][~is_old])


def test_signals_are_cached_by_content_and_settings(monkeypatch):
    logs, calls = three_logs(40), []
    compute = lookup.signals_of_lists
    monkeypatch.setattr(
        lookup, "signals_of_lists", lambda *given: calls.append(1) or compute(*given)
    )
    first = signals(logs)
    assert signals(logs).equals(first)
    assert len(calls) == 3
    assert not signals(logs, signals_delay=3600).equals(first)
    signals([*logs[:2], logs[2][1:]])
    assert len(calls) == 7


def test_context_is_read_from_any_spelling_and_only_if_named():
    logs = three_logs(0)
    expected = signals(logs, signals_context=("device",))["device"]
    assert expected.equals(
        pd.concat(logs)
        .set_index("impression")["device"]
        .astype("f")[expected.index.droplevel(1)]
        .set_axis(expected.index)
    )
    as_text = [
        log.assign(device=log["device"].map({1: " 1", 2: "2.0"}).fillna("N/A")) for log in logs
    ]
    long = [log.explode(["candidates", "labels"]).rename(columns=LONG) for log in logs]
    for form in (as_text, long):
        assert signals(form, signals_context=("device",))["device"].equals(expected)
    assert "device" not in signals(logs)


def test_counts_tell_long_ids_apart():
    logs = three_logs(0)
    long = [log.assign(device=log["device"] + 2**40) for log in logs]
    pd.testing.assert_frame_equal(*(signals(own, signals_counts=OWN) for own in (logs, long)))


@pytest.mark.parametrize("name", ["read_time", "next_scroll_percentage", "dwellTime", "n_clicks"])
def test_a_column_that_is_known_only_after_the_click_is_never_read(name):
    logs = [log.assign(**{name: 1.0}) for log in three_logs(0)]
    for settings in (
        {"signals_context": (name,)},
        {"signals_counts": (count("n", "views", by=name),)},
    ):
        with pytest.raises(InputError, match="known only after the click"):
            prepared(logs, **settings)


def test_a_column_that_differs_within_an_impression_is_no_context():
    long = [log.explode(["candidates", "labels"]).rename(columns=LONG) for log in three_logs(0)]
    with pytest.raises(
        InputError, match=r"'seconds' has a cell.*or it differs within an impression"
    ):
        prepared(
            [log.assign(seconds=30 * log["clicked"]) for log in long], signals_context=("seconds",)
        )


def test_ebnerd_offers_its_context_and_not_its_reading_times(tmp_path):
    ebnerd_files.write(tmp_path / "articles.parquet", {"article_id": [1, 2], "title": ["a", "b"]})
    history = {"user_id": [7], "article_id_fixed": [[]], "impression_time_fixed": [[]]}
    ebnerd_files.write(tmp_path / "history.parquet", history)
    columns = ([1, 2], [7, 7], [START] * 2, [[1, 2]] * 2, [[1], [2]])
    more = {"device_type": [2, 1], "is_subscriber": [True, False], "age": [None, 40]}
    more |= {"article_id": [None, 1], "read_time": [3.0, 4.0], "next_read_time": [5.0, 6.0]}
    behaviors = dict(zip(ebnerd_files.LOG_COLUMNS, columns, strict=True)) | more
    ebnerd_files.write(tmp_path / "behaviors.parquet", behaviors)
    np.testing.assert_equal(
        read_log(tmp_path, ParseOptions()).impressions.context,
        {
            "device_type": [2, 1],
            "is_subscriber": [1, 0],
            "age": [np.nan, 40],
            "on_article_page": [0, 1],
        },
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"signals": "future"}, "exposure"),
        ({"signals_delay": -1}, "signals_delay cannot be -1"),
        ({"signals": "exposure", "signals_counts": OWN}, "on_device counts clicks"),
        ({"signals_counts": ("views_1h: views by user",)}, "'views_1h'; it is taken"),
        ({"signals_counts": ("n: views by user within -5 s",)}, "cannot read the count"),
        ({"signals_counts": ("n: likes by user",)}, "views, chances, clicks"),
        ({"signals_counts": ("n: views by town",)}, "no context column 'town'; it has: device"),
    ],
)
def test_settings_that_cannot_be_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        prepared(three_logs(0), **settings)
