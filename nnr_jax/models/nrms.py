"""NRMS. Wu et al., "Neural News Recommendation with Multi-Head Self-Attention", 2019."""

from typing import Any

from jax import Array

from nnr_jax.models.attention import AdditiveAttention, SelfAttention
from nnr_jax.models.base import UserEncoder
from nnr_jax.models.layers import Dropout, Mask, Rows
from nnr_jax.models.multi_view import MultiViewEncoder
from nnr_jax.models.recipe import Recipe


class NrmsNewsEncoder(MultiViewEncoder):
    """Self-attention over the title's words, then additive attention."""

    width: int = 300
    heads: int = 15

    def contextualize(self, view: str, words: Array, mask: Array) -> Array:
        return SelfAttention(self.width, self.heads, name=f"{view}_self_attention")(words, mask)


class NrmsUserEncoder(UserEncoder):
    """Self-attention over the clicks, then additive attention."""

    heads: int = 15
    query_width: int = 200
    dropout: float = 0.0

    def setup(self) -> None:
        self.self_attention = SelfAttention(self.width, self.heads)
        self.drop = Dropout(self.dropout)
        self.attention = AdditiveAttention(self.query_width)

    def per_click(self, clicks: Array) -> Any:
        return self.self_attention.project(clicks)

    def per_user(self, clicks: Any, mask: Mask) -> Rows:
        in_context = self.drop(self.self_attention.attend(clicks, mask))
        return self.attention(in_context, mask)


NRMS = Recipe("nrms", "NRMS", NrmsNewsEncoder(), NrmsUserEncoder(), scl_temperatures=(0.14, 0.08))
