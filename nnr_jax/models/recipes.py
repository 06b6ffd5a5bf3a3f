"""The paper's models, each as the parts that it names."""

import dataclasses

import flax.linen as nn

from nnr_jax.models.news import CnnNews, SelfAttentionNews
from nnr_jax.models.parts import NewsEncoder, UserEncoder
from nnr_jax.models.scorers import DotProduct
from nnr_jax.models.users import AttentionUser, SelfAttentionUser


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`user` and `scorer` serve early fusion. `scl_temperature` is the authors', for MINDsmall."""

    news: NewsEncoder
    user: UserEncoder
    scl_temperature: float
    scorer: nn.Module = dataclasses.field(default_factory=DotProduct)


WITH_CATEGORIES = ("title", "category", "subcategory")

RECIPES = {
    "naml": Recipe(
        news=CnnNews(views=WITH_CATEGORIES, width=400),
        user=AttentionUser(),
        scl_temperature=0.24,
    ),
    "nrms": Recipe(
        news=SelfAttentionNews(width=300, heads=15),
        user=SelfAttentionUser(heads=15),
        scl_temperature=0.14,
    ),
}
