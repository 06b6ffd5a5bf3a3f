"""The shipped signals, and the counts that a user may add. docs/signals.md explains each."""

import dataclasses
import functools
import keyword
import numbers
import re
from collections.abc import Callable, Sequence

import numpy as np

from nnr_jax.data.signals.counting import Keys, Past
from nnr_jax.errors import InputError, require_choice

NONE, EXPOSURE, FEEDBACK = PROTOCOLS = ("none", "exposure", "feedback")
MINUTE, HOUR, DAY = 60, 3600, 86_400
WEEK = 7 * DAY
WINDOWS = {"15m": 15 * MINUTE, "1h": HOUR, "6h": 6 * HOUR, "24h": DAY}
# Ages are cut here, since a later log has older articles than training could see.
OLDEST = 2 * DAY
ARTICLE = ("article",)
USER_AND_ARTICLE, USER_AND_CATEGORY = ("user", "article"), ("user", "category")
COUNTABLE = {"views": Past.views, "chances": Past.chances, "clicks": Past.clicks}
_COUNT = re.compile(r"(\w+): (\w+) by (\w+(?: and \w+)*)(?: within ([1-9]\d{0,9}) s)?")


@dataclasses.dataclass(frozen=True)
class Signal:
    """A formula over the past of the showings that share a pair's keys `by`."""

    by: Keys
    formula: Callable[[Past], np.ndarray]
    protocol: str = EXPOSURE


def views(past: Past, within: int) -> np.ndarray:
    """The share of the period's impressions that showed the article."""
    return np.log((past.views(within) + 0.1) / (past.impressions(within) + 1))


def prominence(past: Past, within: int) -> np.ndarray:
    """How short the lists were that showed the article: the mean of 1 / their size."""
    return np.log((past.chances(within) + 0.01) / (past.views(within) + 0.1))


def article_age(past: Past) -> np.ndarray:
    """The minutes since the article was published or first shown."""
    seconds = np.nan_to_num(np.fmax(past.since_first_view(), past.since_published()))
    return np.log1p(np.minimum(seconds, OLDEST) / MINUTE)


def since_last_view(past: Past) -> np.ndarray:
    """The minutes since the latest showing. `OLDEST` stands for never."""
    return np.log1p(np.fmin(past.since_last_view(), OLDEST) / MINUTE)


def click_rate(past: Past, within: int) -> np.ndarray:
    """The clicks for each showing, drawn toward one in twenty where there are few."""
    return np.log((past.clicks(within) + 0.5) / (past.views(within, settled=True) + 10))


def lift(past: Past, within: int) -> np.ndarray:
    """The clicks, against those that chance would give in lists of the same sizes."""
    return np.log((past.clicks(within) + 1) / (past.chances(within, settled=True) + 1))


def _counted(past: Past, of: str, within: int | None) -> np.ndarray:
    return np.log1p(COUNTABLE[of](past, within))


def _count_signal(of: str, by: Keys, within: int | None) -> Signal:
    formula = functools.partial(_counted, of=of, within=within)
    return Signal(by, formula, FEEDBACK if of == "clicks" else EXPOSURE)


def _by_window(formula: Callable, protocol: str) -> dict[str, Signal]:
    return {
        f"{formula.__name__}_{window}": Signal(
            ARTICLE, functools.partial(formula, within=seconds), protocol
        )
        for window, seconds in WINDOWS.items()
    }


# Neighbours with the same keys share one sort.
SHIPPED: dict[str, Signal] = {
    **_by_window(views, EXPOSURE),
    **_by_window(prominence, EXPOSURE),
    "article_age": Signal(ARTICLE, article_age),
    **_by_window(click_rate, FEEDBACK),
    "click_rate_week": Signal(ARTICLE, functools.partial(click_rate, within=WEEK), FEEDBACK),
    "user_views": _count_signal("views", USER_AND_ARTICLE, WEEK),
    "user_last_view": Signal(USER_AND_ARTICLE, since_last_view),
    "user_clicks": _count_signal("clicks", USER_AND_ARTICLE, WEEK),
    "user_category_lift": Signal(USER_AND_CATEGORY, functools.partial(lift, within=WEEK), FEEDBACK),
}


def count(name: str, of: str, *, by: str | Sequence[str], within: int | None = None) -> str:
    """A signal of your own, for a config's `signals_counts`: log(1 + a count of earlier showings).

    Args:
        name: What scorers and explanations call it.
        of: "views", "chances" (a view among n candidates counts 1/n), or "clicks".
        by: What a showing must share with the candidate to count: any of "article", "category",
            "subcategory", "user" and the log's context columns.
        within: The length of the period in seconds. By default, all earlier showings count.

    Example:
        >>> count("section_clicks", "clicks", by=("user", "subcategory"), within=3600)
        'section_clicks: clicks by user and subcategory within 3600 s'
    """
    if within is not None and not (isinstance(within, numbers.Real) and float(within).is_integer()):
        raise InputError(f"within cannot be {within!r}; it must be a whole number of seconds")
    period = "" if within is None else f" within {int(within)} s"
    text = f"{name}: {of} by {' and '.join([by] if isinstance(by, str) else by)}{period}"
    parse_count(text)
    return text


def parse_count(text: object) -> tuple[str, Signal]:
    """The name and the signal that `count` described."""
    found = _COUNT.fullmatch(text) if isinstance(text, str) else None
    if not found or not found[1].isidentifier() or keyword.iskeyword(found[1]):
        raise InputError(
            f"cannot read the count {text!r}; expected one like "
            "'section_views: views by user and subcategory within 3600 s'"
        )
    name, of, by, within = found.groups()
    require_choice(f"what {name} counts", of, COUNTABLE)
    return name, _count_signal(of, tuple(by.split(" and ")), int(within) if within else None)
