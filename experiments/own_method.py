"""A method of one's own, from its code to a paper's tables and figures: NRMS with a recency bias.

python experiments/own_method.py demo runs/recency
python experiments/own_method.py nrms runs/recency data.train=DIR data.test=DIR train.epochs=5
"""

import argparse
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

import nnr_jax


class RecencyUserEncoder(nnr_jax.models.NrmsUserEncoder):
    """NRMS's user encoder, whose pooling lowers a click's logit by its age, counted in clicks."""

    decay: float = 0.05
    learned: bool = True
    self_attends: bool = True

    @nn.compact
    def per_user(self, clicks: Any, mask: Array) -> Array:
        _, _, values = clicks
        steps = self.self_attention.attend(clicks, mask) if self.self_attends else values
        age = mask.sum(axis=1, keepdims=True) - 1 - jnp.arange(mask.shape[1])[None]
        decay = self.param("decay", lambda _: jnp.array(self.decay)) if self.learned else self.decay
        return self.attention(self.drop(steps), mask, bias=-decay * age)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a run's config: nrms, demo or a .py file's path")
parser.add_argument("workdir", help="gets report.html, tables/*.tex and plots/*.pdf")
parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
arguments = parser.parse_args()

settings = dict(pair.split("=", 1) for pair in arguments.settings)
study = {
    "base": nnr_jax.load_config(arguments.config, {"model": "nrms", "seeds": range(5), **settings}),
    "variants": {
        "NRMS": {},
        "NRMS + recency": {"user.encoder": RecencyUserEncoder()},
        "with a fixed decay": {"user.encoder": RecencyUserEncoder(learned=False)},
        "without self-attention": {"user.encoder": RecencyUserEncoder(self_attends=False)},
    },
    "baseline": "NRMS",
}
report = nnr_jax.study(study, arguments.workdir)
