import numpy as np
import pandas as pd
import pytest
from mind_files import entity, impressions_of

from nnr_jax.data.data import from_frames
from nnr_jax.data.readers import ParseOptions, read_articles
from nnr_jax.data.text import Entity
from nnr_jax.errors import InputError

OPTIONS = ParseOptions()
ARTICLES = pd.DataFrame(
    {"id": [1, 2, 3, 4], "title": ["a b", None, "c", "d"], "size": [1, 2, 3, None]}
)


def log_of(*visits):
    """Each visit is a user, an hour, a clicked article and another one."""
    rows = [
        (user, pd.Timestamp("2024-05-01") + pd.Timedelta(hours=hour), article, article == click)
        for user, hour, click, other in visits
        for article in (click, other)
    ]
    return pd.DataFrame(rows, columns=["user", "time", "article", "clicked"])


LOG = log_of((10, 5, 3, 4), (10, 1, 1, 4), (11, 2, 4, 1), (10, 3, 2, 4), (10, 30, 1, 2))
WIDE = LOG.groupby(["user", "time"], sort=False, as_index=False).agg(
    candidates=("article", list), labels=("clicked", list)
)
# The second row of each impression is a second late.
LAGGING = LOG.assign(time=LOG["time"] + pd.to_timedelta(LOG.index % 2, "s"))


def read(log, articles=ARTICLES, options=OPTIONS, **others):
    return impressions_of(from_frames(articles, log, quiet=True, **others).given(options))


def histories(log, **others):
    return [" ".join(history) for _, _, history, *_ in read(log, **others)]


def test_histories_are_strictly_earlier_clicks_and_test_clicks_never_reach_training():
    simultaneous = pd.concat(
        [LOG.assign(impression=LOG.index // 2), log_of((10, 3, 4, 1)).assign(impression=9)]
    )
    assert histories(simultaneous, options=ParseOptions(3)) == ["1 2 4", "", "", "1", "2 4 3", "1"]
    test = log_of((11, 0, 2, 3), (11, 40, 3, 1))
    assert histories(LOG, test=test) == ["", "2 4"]
    train = from_frames(ARTICLES, LOG, test=test, quiet=True).logs(OPTIONS)["train"]
    assert train.impressions.users.to_pylist() == ["10", "10"]


@pytest.mark.parametrize(
    "log",
    [
        WIDE,
        WIDE.astype({"candidates": str, "labels": str}),
        WIDE.assign(candidates=WIDE["candidates"].map(np.array)),
        WIDE.drop(columns="labels").assign(clicked_ids=WIDE["candidates"].str[:1]),
        LOG.astype({"article": float, "clicked": float, "user": "category"}),
        LOG.assign(user=[10, "10.0", 10.0, "10", 11, "11", " 10", 10, "10.0", 10]),
        LOG.assign(article=LOG["article"].astype(float).astype(str)),
        LOG.assign(time=LOG["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        LOG.astype({"user": "double[pyarrow]"}),
        WIDE.assign(candidates=[str(list(np.array(row))) for row in WIDE["candidates"]]),
        LOG.set_axis([7] * len(LOG)),
        LOG.set_index(["user", "time"]),
        LOG.set_axis(["User ID", "Timestamp", "news_id", "label"], axis=1),
        LOG.assign(id=LOG.index, position=LOG.index % 2 + 1),
        LAGGING.assign(impression=LOG.index // 2),
        LAGGING.assign(ImpressionID=LOG.index // 2),
        LAGGING.assign(impression=[0, "0.0", 1, "1", 0, 0, 2, 2.0, 3, 3]),
    ],
)
def test_every_form_of_a_log_reads_alike(log):
    assert read(log) == read(LOG)


def test_a_user_is_the_same_in_frames_that_type_ids_differently():
    test = log_of((10, 40, 3, 1)).assign(user="10.0")
    assert histories(LOG, test=test) == ["1 2 3 1"]


@pytest.mark.parametrize("name", ["history", "History", "clicked_news", "Click History", "hist"])
def test_a_history_column_is_read_under_its_usual_names(name):
    assert histories(LOG.assign(**{name: "2 3"})) == ["2 3"] * 5


@pytest.mark.parametrize("cell", ["2 3", [2, 3], "[2, 3]", "2,3", [2]])
def test_lists_of_articles_under_another_name_are_not_passed_over(cell):
    with pytest.raises(
        InputError, match="'seen_before' holds lists of articles; name it 'history'"
    ):
        read(WIDE.assign(seen_before=[cell] * len(WIDE)))


def test_an_impression_has_the_history_of_its_earliest_row():
    log = LAGGING.assign(impression=LOG.index // 2, history=["2", "2 3"] * 5)
    assert histories(log[::-1]) == ["2"] * 5


RAIN = Entity("Q1", 1.0, (4,), ("Rain",))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ([entity("Q1", 4, "Rain")], RAIN),
        (np.array([entity("Q1", 4, "Rain")]), RAIN),
        (str([entity("Q1", 4, "Rain")]), RAIN),
        ([RAIN], RAIN),
        (["Rain"], RAIN._replace(id="Rain")),
        (("Q1",), Entity("Q1", 1.0, (-1,), ("Q1",))),
    ],
)
def test_entities_may_be_lists(cell, expected):
    articles = pd.DataFrame(
        {"id": [1, 2, 3], "title": "The Rain", "title_entities": [cell, [], None]}
    )
    assert read_articles(articles).articles["title_entities"].tolist() == [(expected,), (), ()]


@pytest.mark.parametrize(
    ("articles", "log", "cause"),
    [
        (ARTICLES.drop(columns="title"), LOG, "articles frame needs the columns title"),
        (ARTICLES.assign(id=[1, 2, 3, 1]), LOG, "row 3: 1 is a different article on row 0"),
        (ARTICLES.assign(title_entities=5), LOG, "row 0: unreadable entities"),
        (ARTICLES[:3], LOG, "row 1: 4 is not in the articles frame.* pass drop_missing=True"),
        (ARTICLES, LOG.assign(clicked=[1, 0, 1, 2, 1] * 2), "row 3: the label '2' is not 0 or 1"),
        (ARTICLES, WIDE.assign(labels="1"), "row 0: there must be one label for each"),
        (ARTICLES, LOG.assign(user=None), "row 0: no user"),
        (ARTICLES, LOG.assign(user=1e17), "row 0: user is a float that has lost digits"),
        (ARTICLES, LOG.assign(time="soon"), "cannot read the time"),
        (ARTICLES, LOG.assign(time=5), "pandas.to_datetime"),
        (ARTICLES, LOG.assign(clicked=True), "no non-clicks"),
        (
            ARTICLES,
            LOG.assign(impression=1),
            "row 9: the impression 1 has another row over an hour",
        ),
        (ARTICLES, LAGGING, "row 3: .* add an 'impression' column"),
        (ARTICLES, LOG.assign(hist="1", clicked_news="2"), "any of hist, clicked_news could be"),
        (ARTICLES, LOG.assign(history="1,2"), "row 0: '1,2' is not one id"),
        (ARTICLES, LOG[:0], "empty"),
    ],
)
def test_bad_frames_are_refused_in_terms_of_frames(articles, log, cause):
    with pytest.raises(InputError, match=cause) as raised:
        from_frames(articles, log, quiet=True)
    assert "frame" in str(raised.value)
    assert not any(word in str(raised.value) for word in (".tsv", "data.", "line", "file"))


@pytest.mark.parametrize("log", [LOG.drop(columns="clicked"), WIDE.drop(columns="labels")])
def test_a_log_without_labels_can_be_scored_but_not_trained_on(log):
    data = from_frames(ARTICLES, log.assign(history="2"), quiet=True)
    scored = impressions_of(data.given(OPTIONS, need_labels=False))
    assert [row[3] for row in scored] == [row[3] for row in read(LOG)]
    for use in (data.logs, data.given):
        with pytest.raises(InputError, match="the train frame, row 0: no labels"):
            use(OPTIONS)


def test_a_test_log_without_labels_is_left_to_predict():
    hidden = log_of((10, 40, 3, 1)).drop(columns="clicked")
    data = from_frames(ARTICLES, LOG, test=hidden, quiet=True)
    assert list(data.logs(OPTIONS)) == ["train", "valid"]
    assert impressions_of(data.given(OPTIONS, need_labels=False))[0][2] == ["1", "2", "3", "1"]


def test_one_impression_can_be_evaluated():
    data = from_frames(ARTICLES, LOG[:2], quiet=True)
    assert len(data.given(OPTIONS).impressions) == 1
    with pytest.raises(InputError, match="pass valid to from_frames"):
        data.logs(OPTIONS)


def test_later_edits_of_the_frames_change_nothing():
    log = WIDE.assign(history=[[2] for _ in WIDE.index])
    data = from_frames(ARTICLES, log, quiet=True)
    before = impressions_of(data.given(OPTIONS))
    log["history"][0].append(3)
    log.loc[0, "user"] = 99
    assert impressions_of(data.given(ParseOptions(7))) == before


def test_fingerprints_follow_the_content_and_are_those_that_runs_have_stored():
    def hashes(articles, log):
        return from_frames(articles, log, quiet=True).fingerprints["train"][0]

    found = hashes(ARTICLES, LOG)
    assert (found["articles"][:12], found["impressions"][:12]) == ("c60dc8d7a3e9", "39834c8a5318")
    assert found == hashes(ARTICLES, WIDE)
    assert found != hashes(ARTICLES.assign(size=0), LOG)
    assert found != hashes(ARTICLES.assign(title_entities=[["Q1"]] * 4), LOG)
    assert found != hashes(ARTICLES, LOG.assign(clicked=~LOG["clicked"]))
