"""A model as its paper describes it."""

import dataclasses

from nnr_jax.data.signals.definitions import NONE
from nnr_jax.models.base import NewsEncoder, UserEncoder


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A shipped model: its encoders, and the defaults that it trains with.

    Attributes:
        name: What configs call it, as in `--config=nrms`.
        title: What reports call it.
        news: Its news encoder.
        user: Its user encoder under early fusion, which also chooses the scorer.
        batch_size: The impressions in a training step.
        scl_temperatures: Those that Iana et al. (2023) chose for MINDsmall and MINDlarge, if the
            model is in their study.
        late_title: What reports call it under late fusion, if that differs.
        signals: The protocol that its paper uses.
    """

    name: str
    title: str
    news: NewsEncoder
    user: UserEncoder
    batch_size: int = 512
    scl_temperatures: tuple[float, float] | None = None
    late_title: str | None = None
    signals: str = NONE
