"""Every user encoder over one news encoder and one batch size, so that only they differ.

Table 2 compares whole models, whose news encoders and batch sizes differ too.

python experiments/user_encoders.py table2 runs/user_encoders
"""

import argparse

import nnr_jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config", help="a study's config: table2, table2:quick or a .py file's path")
parser.add_argument("--news_encoder", default="naml")
parser.add_argument("workdir")
arguments = parser.parse_args()

config = nnr_jax.load_config(arguments.config, {"objectives": ("ce",)})
config.base.news.encoder = arguments.news_encoder
config.base.train.batch_size = config.base.train.batch_size or 64  # CAUM's, the smallest
report = nnr_jax.study(config, arguments.workdir)
print(report.effects.round(4).to_string(index=False))
