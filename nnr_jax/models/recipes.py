"""The paper's models and three later ones, each as the parts that it names."""

import dataclasses

from nnr_jax.models.candidate_aware import CandidateAttentionUser, CandidateContextUser
from nnr_jax.models.interests import MultiInterestUser
from nnr_jax.models.news import (
    CnnNews,
    CnnSelfAttentionNews,
    EntityAttentionNews,
    FastformerNews,
    JoinedCnnNews,
    KnowledgeCnnNews,
    SelfAttentionNews,
    TopicAwareNews,
)
from nnr_jax.models.parts import NewsEncoder, Scorer, UserEncoder
from nnr_jax.models.personalized import PersonalizedNews, PersonalizedUser
from nnr_jax.models.recurrent import (
    InitializedGruUser,
    JoinedGruUser,
    LongShortUser,
    MultiChannelUser,
)
from nnr_jax.models.scorers import DotProduct, PairNetwork
from nnr_jax.models.users import AttentionUser, FastformerUser, LateFusion, SelfAttentionUser


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The SCL temperatures are those that the authors chose for MINDsmall and MINDlarge."""

    news: NewsEncoder
    user: UserEncoder
    scl_temperatures: tuple[float, float] | None = None
    scorer: Scorer = dataclasses.field(default_factory=DotProduct)
    batch_size: int = 512

    def late(self) -> "Recipe":
        return dataclasses.replace(self, user=LateFusion(), scorer=DotProduct())

    @property
    def columns(self) -> tuple[str, ...]:
        parts = (self.news, self.user, self.scorer)
        return tuple(sorted({name for part in parts for name in part.needs.columns}))


WITH_CATEGORIES = ("title", "category", "subcategory")

LSTUR_NEWS = JoinedCnnNews(views=WITH_CATEGORIES, width=300, category_width=300)
NRMS_NEWS = SelfAttentionNews(width=300, heads=15)

RECIPES = {
    "npa": Recipe(
        news=PersonalizedNews(width=400, user_width=50),
        user=PersonalizedUser(user_width=50),
        scl_temperatures=(0.30, 0.28),
    ),
    "naml": Recipe(
        news=CnnNews(views=WITH_CATEGORIES, width=400),
        user=AttentionUser(),
        scl_temperatures=(0.24, 0.30),
    ),
    "nrms": Recipe(
        news=NRMS_NEWS,
        user=SelfAttentionUser(heads=15),
        scl_temperatures=(0.14, 0.08),
    ),
    "lstur_ini": Recipe(news=LSTUR_NEWS, user=InitializedGruUser(), scl_temperatures=(0.20, 0.20)),
    "lstur_con": Recipe(news=LSTUR_NEWS, user=JoinedGruUser(), scl_temperatures=(0.20, 0.20)),
    "cennewsrec": Recipe(
        news=CnnSelfAttentionNews(width=400, heads=20),
        user=LongShortUser(heads=20, recent=20),
        scl_temperatures=(0.28, 0.24),
    ),
    "mins": Recipe(
        news=SelfAttentionNews(views=WITH_CATEGORIES, width=300, heads=15),
        user=MultiChannelUser(heads=6),
        scl_temperatures=(0.14, 0.08),
    ),
    "dkn": Recipe(
        news=KnowledgeCnnNews(views=("title", "entities"), width=400, window=4, dropout=0.0),
        user=CandidateAttentionUser(hidden_width=16),
        scorer=PairNetwork(hidden_width=16),
        scl_temperatures=(0.30, 0.18),
        batch_size=256,
    ),
    "caum": Recipe(
        news=EntityAttentionNews(views=("title", "entities", "category"), width=400, heads=20),
        user=CandidateContextUser(heads=20, query_width=256),
        scl_temperatures=(0.30, 0.14),
        batch_size=64,
    ),
    "tanr": Recipe(news=TopicAwareNews(width=400, topic_weight=0.2), user=AttentionUser()),
    "miner": Recipe(news=NRMS_NEWS, user=MultiInterestUser(interests=32)),
    "fastformer": Recipe(news=FastformerNews(width=256, heads=16), user=FastformerUser(heads=16)),
}


def family_of(model: str) -> str:
    """The first model with this news encoder. Models of one family are equal under late fusion."""
    return next(name for name, recipe in RECIPES.items() if recipe.news == RECIPES[model].news)
