"""What a run records about each test impression, so that a report can slice its results."""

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

    by_article = pd.DataFrame({"category": articles["category"], "is_known": is_known})
    each = by_article.take(clicks.values).groupby(clicks.owners())
    clicked_ids = clicks.with_values(articles["id"].to_numpy(object)[clicks.values])
    category = each["category"].first().where(each["category"].nunique() == 1, SEVERAL)
    table = pd.DataFrame(
        {
            "impression": impressions.ids.to_pandas(),
            "user": impressions.users.to_pandas(),
            "time": impressions.times,
            "history_length": impressions.full_history_lengths,
            "candidates": impressions.candidates.lengths,
            "clicked": clicked_ids.to_arrow().to_pandas(),
            "user_seen": pc.is_in(impressions.users, train.impressions.users.unique()).to_pandas(),
        }
    )
    is_seen = each["is_known"].all().reindex(table.index, fill_value=False)
    return table.assign(category=category, article_seen=is_seen)
