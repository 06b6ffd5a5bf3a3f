from .api.contract import check
from .api.loading import from_frames, load_data
from .api.pure import encode_news, encode_users, init, loss, score, step
from .api.runs import Run, load_run, train
from .api.setup import Setup, prepare
from .api.studies import compare, report, study
from .config.loading import load_config
from .errors import InputError
from .models.layers import AdditiveAttention, Convolution, Gru, Pool, SelfAttention
from .trained import evaluate, predict

__all__ = [
    "AdditiveAttention",
    "Convolution",
    "Gru",
    "InputError",
    "Pool",
    "Run",
    "SelfAttention",
    "Setup",
    "check",
    "compare",
    "encode_news",
    "encode_users",
    "evaluate",
    "from_frames",
    "init",
    "load_config",
    "load_data",
    "load_run",
    "loss",
    "predict",
    "prepare",
    "report",
    "score",
    "step",
    "study",
    "train",
]
