"""The models, with one file for each paper. Their parts can be subclassed or put in a config.

A line below registers a paper. Its recipes then have a config name, settings, and a place in the
contract suite. Reports list models in this order.
"""

from nnr_jax.models.base import NewsEncoder, Scorer, UserEncoder, UserVector
from nnr_jax.models.late_fusion import DotProduct, LateFusion
from nnr_jax.models.multi_view import MultiViewEncoder
from nnr_jax.models.recipe import Recipe

# isort: off
from nnr_jax.models.npa import NPA, NpaNewsEncoder, NpaUserEncoder
from nnr_jax.models.naml import NAML, NamlNewsEncoder, NamlUserEncoder
from nnr_jax.models.nrms import NRMS, NrmsNewsEncoder, NrmsUserEncoder
from nnr_jax.models.lstur import LSTUR_INI, LsturIniUserEncoder, LsturNewsEncoder
from nnr_jax.models.lstur import LSTUR_CON, LsturConUserEncoder
from nnr_jax.models.cennewsrec import CENNEWSREC, CenNewsRecNewsEncoder, CenNewsRecUserEncoder
from nnr_jax.models.mins import MINS, MinsNewsEncoder, MinsUserEncoder
from nnr_jax.models.dkn import DKN, DknNewsEncoder, DknScorer, DknUserEncoder
from nnr_jax.models.caum import CAUM, CaumNewsEncoder, CaumUserEncoder
from nnr_jax.models.tanr import TANR, TanrNewsEncoder, TanrUserEncoder
from nnr_jax.models.miner import MINER, MinerNewsEncoder, MinerUserEncoder
from nnr_jax.models.fastformer import FASTFORMER, FastformerNewsEncoder, FastformerUserEncoder
from nnr_jax.models.pprec import PPREC, PpRecNewsEncoder, PpRecScorer, PpRecUserEncoder
# isort: on

RECIPES = {recipe.name: recipe for recipe in list(globals().values()) if isinstance(recipe, Recipe)}


def family_of(model: str) -> str:
    """The first model with this one's news encoder. Under late fusion, the two are the same."""
    return next(name for name, recipe in RECIPES.items() if recipe.news == RECIPES[model].news)
