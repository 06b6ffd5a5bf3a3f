"""A seeded generator of click logs in MIND's format."""

from nnr_jax.data.synthetic.spec import SIZES, Spec
from nnr_jax.data.synthetic.writing import WORD_VECTORS, cached, generate, generate_data

__all__ = ["SIZES", "WORD_VECTORS", "Spec", "cached", "generate", "generate_data"]
