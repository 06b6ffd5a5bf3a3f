"""What a run records about each test impression, so that a report can slice its results."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from nnr_jax.data.encoded import EncodedLog
from nnr_jax.data.log import Log

SEVERAL = "several"


def impression_facts(test: Log, train: EncodedLog) -> pd.DataFrame:
    """A row for each test impression. docs/reports.md lists the columns."""
    impressions, articles = test.impressions, test.articles
    clicks = impressions.candidates.where(impressions.labels.values)
    # MIND's releases reuse ids, so an article is the same only if its title is too.
    known = pd.MultiIndex.from_arrays([train.articles.ids, train.articles.titles])
    is_known = pd.MultiIndex.from_frame(articles[["id", "title"]]).isin(known)

    def of_the_clicks(by_article: np.ndarray, if_mixed: str) -> pd.Series:
        codes, names = pd.factorize(by_article)
        each = pd.Series(codes[clicks.values]).groupby(clicks.owners()).agg(["min", "max"])
        shared = np.where(each["min"] == each["max"], names[each["min"]], if_mixed)
        return pd.Series(shared, each.index)

    table = pd.DataFrame(
        {
            "impression": impressions.ids.to_pandas(),
            "user": impressions.users.to_pandas(),
            "time": impressions.times,
            "history_length": impressions.full_history_lengths,
            "candidates": impressions.candidates.lengths,
            "clicked": clicks.with_values(articles["id"].to_numpy(object)[clicks.values])
            .to_arrow()
            .to_pandas(),
            "user_seen": pc.is_in(impressions.users, train.impressions.users.unique()).to_pandas(),
        }
    )
    return table.assign(
        category=of_the_clicks(articles["category"].to_numpy(object), SEVERAL),
        article_seen=of_the_clicks(np.where(is_known, "seen", "new"), "both"),
    )
