"""Every setting, at the paper's value for MINDsmall. docs/configs.md explains them."""

from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.model = "nrms"
    config.fusion = "early"
    config.objective = FieldReference("ce", object)  # or a function
    config.temperature = placeholder(float)  # the authors' value for scl and mix, or else 1
    config.scl_weight = 0.5  # in the objective "mix"
    config.seeds = (0, 1, 2, 3, 4)
    config.precision = "auto"
    config.metrics = ()  # functions, measured beside the official metrics
    config.top_k = (5, 10)  # where diversity, personalisation, novelty and coverage are measured

    config.data = data = ConfigDict()
    data.train = placeholder(object)  # a folder or zip, or a tuple of them
    data.valid = placeholder(str)  # the last day of `train`
    data.test = placeholder(str)
    data.word_vectors = "auto"  # downloaded GloVe, if there is any
    data.synthetic = placeholder(str)  # a size of the built-in data, used while `train` is unset
    data.dataset = "mind-small"  # the download to use while `train` and `synthetic` are unset
    data.drop_missing = False
    data.history_length = 50
    data.title_length = 30
    data.abstract_length = 50
    data.entities_length = 10
    data.entity_confidence = 0.5
    data.entity_count = 2.0

    # What is left unset here is as in the model's recipe.
    config.news = news = ConfigDict()
    news.encoder = placeholder(object)  # a model's name, or a Linen module
    news.views = placeholder(tuple)
    news.width = placeholder(int)
    news.heads = placeholder(int)
    news.window = placeholder(int)
    news.query_width = placeholder(int)
    news.category_width = placeholder(int)
    news.user_width = placeholder(int)
    news.dropout = placeholder(float)
    news.layers = placeholder(int)
    news.topic_weight = placeholder(float)

    config.language_model = language_model = ConfigDict()
    language_model.name = placeholder(str)  # on the Hugging Face hub, or a folder; reads the titles
    language_model.tuned_layers = placeholder(object)  # 0, how many from the top, or "all"
    language_model.pooling = placeholder(str)  # "mean" or "first"
    language_model.fingerprint = placeholder(str)  # filled in from its files

    config.user = user = ConfigDict()
    user.encoder = placeholder(object)
    user.scorer = placeholder(object)
    user.heads = placeholder(int)
    user.query_width = placeholder(int)
    user.hidden_width = placeholder(int)
    user.user_width = placeholder(int)
    user.recent = placeholder(int)
    user.dropout = placeholder(float)
    user.layers = placeholder(int)
    user.interests = placeholder(int)
    user.category_width = placeholder(int)
    user.disagreement_weight = placeholder(float)

    config.train = train = ConfigDict()
    train.epochs = 25
    train.batch_size = 512
    train.learning_rate = 1e-4
    train.negatives = 4
    train.optimizer = FieldReference("adam", object)  # or any of optax's
    train.weight_decay = placeholder(float)  # 0.01 for adamw
    train.schedule = "constant"
    train.warmup_steps = 0
    train.clip_norm = placeholder(float)
    train.user_updates = "dense"
    train.select_by = "auc"
    train.validate_untrained = False  # as epoch 0, which may then be chosen
    train.patience = placeholder(int)
    train.seeds_at_once = placeholder(int)  # as many as fit in memory
    train.checkpoint_minutes = 10.0
    train.refit = False

    config.batching = batching = ConfigDict()
    batching.title_groups = (7, 9, 11, 13, 15, 18, 22)
    batching.history_groups = (8, 16, 32)

    config.compare = compare = ConfigDict()
    compare.metric = "auc"
    compare.margin = 0.005
    compare.error_rate = 0.05
    return config
