"""An impression's numeric columns, such as its device. None is read unless a config names it."""

import re

import numpy as np

from nnr_jax.data.log import Log
from nnr_jax.errors import InputError

# Names of what is known only once the user has clicked, or has left. A pattern matches a name in
# lower case, without its spaces and punctuation.
AFTER_THE_CLICK = (
    r"next.*|.*(read(ing)?time|dwell|scroll|timespent|timeonpage|activetime|watchtime|duration).*"
    r"|(is|has|was|n|num)?click(s|ed)?(at|time|timestamp|count|position|pos|rank|index|article|id)?"
    r"|label|rating|reward|liked|shared|converted|conversion"
)


def is_known_too_late(name: str) -> bool:
    return bool(re.fullmatch(AFTER_THE_CLICK, re.sub(r"[\W_]", "", name.lower())))


def require_context(log: Log, name: str) -> np.ndarray:
    """A context column of the log's impressions, with NaN in its gaps."""
    if is_known_too_late(name):
        raise InputError(
            f"{name!r} is known only after the click, so no model may read it; if yours is known "
            "before, give it another name"
        )
    if name in (context := log.impressions.context):
        return context[name]
    if name in log.unread_columns:
        raise InputError(
            f"{log}: the column {name!r} has a cell that is neither empty nor a plain number such "
            "as -1250.5, or it differs within an impression"
        )
    raise InputError(
        f"{log} has no context column {name!r}; it has: {', '.join(context) or 'none'}"
    )
