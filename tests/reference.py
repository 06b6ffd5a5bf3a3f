"""The architectures in plain NumPy: one user, one candidate and no padding at a time.

Layers over a concatenation really concatenate here, and convolutions really slide.
"""

import numpy as np
from scipy.special import erf


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    odds = np.exp(x - x.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def dense(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def dense_over(layers, *inputs):
    """One layer over the concatenated inputs, from the parameters of its halves."""
    kernel = np.concatenate([layer["kernel"] for layer in layers])
    return np.concatenate(inputs) @ kernel + sum(layer.get("bias", 0) for layer in layers)


def attention(p, steps):
    if not len(steps):
        return np.zeros(steps.shape[1])
    return softmax(dense(p["query"], np.tanh(dense(p["hidden"], steps)))[:, 0]) @ steps


def additive(p, steps):
    return attention(p["importance"], np.array(steps))


def self_attention(p, steps, heads):
    if not len(steps):
        return np.zeros((0, len(p["output"]["bias"])))
    return dense(p["output"], plain_attention(p, steps, steps, heads))


def plain_attention(p, queries, steps, heads):
    if not len(steps):
        return np.zeros((len(queries), p["value"]["kernel"].shape[1]))
    given = {"query": queries, "key": steps, "value": steps}
    parts = [np.split(dense(p[name], rows), heads, axis=1) for name, rows in given.items()]
    outputs = [softmax(q @ k.T / np.sqrt(q.shape[1])) @ v for q, k, v in zip(*parts, strict=True)]
    return np.concatenate(outputs, axis=1)


def convolution(p, steps, before=1):
    window = p["kernel"].shape[1]
    padded = np.pad(steps, ((before, window - 1 - before), (0, 0)))
    slices = [padded[start : start + window] for start in range(len(steps))]
    return np.array([np.einsum("wi,iwf->f", part, p["kernel"]) + p["bias"] for part in slices])


def gru(p, steps, state=0):
    states, state = [], state + np.zeros(len(p["bias"]))
    for step in steps:
        given, own = np.split(dense(p["input"], step), 3), np.split(state @ p["kernel"], 3)
        reset, update = sigmoid(given[0] + own[0]), sigmoid(given[1] + own[1])
        state = (1 - update) * np.tanh(given[2] + reset * (own[2] + p["bias"])) + update * state
        states.append(state)
    return np.array(states)


def personal_attention(p, steps, user):
    return softmax(steps @ np.tanh(dense(p["query"], relu(dense(p["hidden"], user))))) @ steps


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


def layer_norm(p, x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-6) * p["scale"] + p["bias"]


def fast_attention(p, steps):
    queries, heads = dense(p["query"], steps), []
    parts = [
        np.split(rows, len(p["key_probe"]), axis=1) for rows in (queries, dense(p["key"], steps))
    ]
    for q, k, q_probe, k_probe in zip(*parts, p["query_probe"], p["key_probe"], strict=True):
        mixed = softmax(q @ q_probe / np.sqrt(len(q_probe))) @ q * k
        heads.append(softmax(mixed @ k_probe / np.sqrt(len(k_probe))) @ mixed * q)
    return dense(p["output"], np.concatenate(heads, axis=1)) + queries


def fastformer(p, steps, positions):
    steps, layer = layer_norm(p["norm"], steps + p["positions"][positions]), p["layer_0"]
    steps = layer_norm(layer["attention_norm"], steps + fast_attention(layer["attention"], steps))
    change = dense(layer["output"], gelu(dense(layer["inner"], steps)))
    return layer_norm(layer["output_norm"], steps + change) / steps.shape[1] ** 0.25


class Reference:
    """`sizes` gives `news_heads`, `user_heads` and `recent`. An article maps fields to vectors."""

    def __init__(self, params, **sizes):
        self.news, self.user = params["news_encoder"], params.get("user_encoder")
        self.scorer, self.sizes = params.get("scorer"), sizes

    def _title_cnn(self, article):
        return relu(convolution(self.news["title_cnn"], article["title"]))

    def _attended(self, view, steps):
        steps = self_attention(self.news[f"{view}_self_attention"], steps, self.sizes["news_heads"])
        return additive(self.news[f"{view}_attention"], steps)

    def _with_categories(self, title, article):
        names = ("category", "subcategory")
        categories = [relu(dense(self.news[f"{name}_dense"], article[name][0])) for name in names]
        return additive(self.news["views_attention"], [title, *categories])

    def _clicks_attended(self, clicks):
        return self_attention(self.user["self_attention"], clicks, self.sizes["user_heads"])

    def npa_news(self, article, user):
        return personal_attention(self.news["title_query"], self._title_cnn(article), user)

    def npa(self, clicks, candidate, user):
        return personal_attention(self.user["query"], clicks, user) @ candidate

    def naml_news(self, article, user):
        title = additive(self.news["title_attention"], self._title_cnn(article))
        return self._with_categories(title, article)

    def naml(self, clicks, candidate, user):
        return additive(self.user, clicks) @ candidate

    def nrms_news(self, article, user):
        return self._attended("title", article["title"])

    def nrms(self, clicks, candidate, user):
        return additive(self.user["attention"], self._clicks_attended(clicks)) @ candidate

    def lstur_ini_news(self, article, user):
        title = additive(self.news["title_attention"], self._title_cnn(article))
        return np.concatenate([title, article["category"][0], article["subcategory"][0]])

    lstur_con_news = lstur_ini_news

    def lstur_ini(self, clicks, candidate, user):
        return gru(self.user["gru"], clicks, user)[-1] @ candidate

    def lstur_con(self, clicks, candidate, user):
        return np.concatenate([gru(self.user["gru"], clicks)[-1], user]) @ candidate

    def cennewsrec_news(self, article, user):
        return self._attended("title", self._title_cnn(article))

    def cennewsrec(self, clicks, candidate, user):
        long_term = additive(self.user["clicks_attention"], self._clicks_attended(clicks))
        short_term = gru(self.user["gru"], clicks[-self.sizes["recent"] :])[-1]
        return additive(self.user["terms_attention"], [long_term, short_term]) @ candidate

    def mins_news(self, article, user):
        return self._with_categories(self._attended("title", article["title"]), article)

    def mins(self, clicks, candidate, user):
        p, states = self.user["grus"], []
        channels = np.split(self._clicks_attended(clicks), self.sizes["user_heads"], axis=1)
        for n, channel in enumerate(channels):
            inputs = {name: array[n] for name, array in p["input"].items()}
            states.append(
                gru({"input": inputs, "kernel": p["kernel"][n], "bias": p["bias"][n]}, channel)
            )
        return additive(self.user["attention"], np.concatenate(states, axis=1)) @ candidate

    def dkn_news(self, article, user):
        transform = self.news["entity_transform"]
        knowledge = [
            np.tanh(dense(transform, article[n])) for n in ("word_entities", "word_contexts")
        ]
        steps = np.concatenate([article["title"], *knowledge], axis=1)
        maps = [convolution(self.news[f"title_cnn_{window}"], steps, 0) for window in (1, 2, 3, 4)]
        return relu(np.concatenate(maps, axis=1)).max(axis=0)

    def dkn(self, clicks, candidate, user):
        def network(p, other):
            joined = np.concatenate([candidate, other])
            return relu(joined @ np.concatenate(p["kernel"]) + p["bias"]) @ p["output"]

        logits = np.array([network(self.user["network"], click) for click in clicks])
        return network(self.scorer, softmax(logits) @ clicks)

    def caum_news(self, article, user):
        views = [self._attended(view, article[view]) for view in ("title", "entities")]
        views.append(relu(dense(self.news["category_dense"], article["category"][0])))
        return dense(self.news["views_dense"], np.concatenate(views))

    def caum(self, clicks, candidate, user):
        p = self.user
        local = convolution(p["cnn"], clicks) + dense(p["cnn_candidate"], candidate)
        mixed = [dense_over((p["mix_candidate"], p["mix_click"]), candidate, c) for c in clicks]
        joined = dense(p["join"], np.hstack([local, self._clicks_attended(np.array(mixed))]))
        hidden = [
            dense_over((p["hidden_click"], p["hidden_candidate"]), j, candidate) for j in joined
        ]
        q = p["importance"]
        logits = dense(q["query"], np.tanh(dense(q["hidden"], np.tanh(hidden))))[:, 0]
        return softmax(logits) @ joined @ candidate

    def tanr_news(self, article, user):
        return additive(self.news["title_attention"], self._title_cnn(article))

    tanr = naml
    miner_news = nrms_news

    def miner(self, clicks, candidate, categories):
        """`categories` are those of the clicks and then the candidate's, one-hot."""
        p = self.user
        *clicked, own = categories @ p["categories"]
        cosines = np.array(
            [vector @ own / np.linalg.norm(vector) / np.linalg.norm(own) for vector in clicked]
        )
        hidden = np.tanh(dense(p["hidden"], clicks))
        bias = p["category_weight"] * cosines
        interests = np.array([softmax(hidden @ c + bias) @ clicks for c in p["codes"]["kernel"].T])
        return softmax(gelu(dense(p["target"], interests)) @ candidate) @ (interests @ candidate)

    def fastformer_news(self, article, user):
        words = dense(self.news["title_dense"], article["title"])
        words = fastformer(self.news["title_fastformer"], words, np.arange(len(words)))
        return additive(self.news["title_attention"], words)

    def fastformer(self, clicks, candidate, user):
        clicks = fastformer(self.user["fastformer"], clicks, np.arange(len(clicks))[::-1])
        return additive(self.user["attention"], clicks) @ candidate

    def pprec_news(self, article, user):
        def attended(name, own, other):
            beside = plain_attention(self.news[f"{name}_co"], own, other, 5)
            among = plain_attention(self.news[f"{name}_self"], own, own, self.sizes["news_heads"])
            steps = dense(self.news[f"{name}_dense"], np.hstack([among, beside]))
            return additive(self.news[f"{name}_attention"], steps)

        title, entities, twins = article["title"], article["entities"], []
        for role in ("matching", "popularity"):
            views = [attended(f"{role}_title", title, entities)]
            views += [attended(f"{role}_entities", entities, title), article["category"][0]]
            twins.append(dense(self.news[f"{role}_merge"], np.concatenate(views)))
        return np.array(twins)

    def pprec(self, clicks, candidate, signals):
        """`signals` are the clicks' click rates, and the candidate's own and its age in hours."""
        (rates, rate, hours), (matching, content), p = signals, candidate, self.user

        def network(name, inputs):
            for layer in [f"{name}_{n}" for n in range(2) if f"{name}_{n}" in self.scorer]:
                inputs = np.tanh(dense(self.scorer[layer], inputs))
            if name == "content":
                inputs = dense(self.scorer["content_linear"], inputs)
            return dense(self.scorer[f"{name}_output"], inputs)[0]

        read = clicks[:, 0]
        steps = plain_attention(p["self_attention"], read, read, self.sizes["user_heads"])
        keys = np.hstack([steps, p["popularity"]["embedding"][(200 * rates).astype(int)]])
        hidden = np.tanh(dense(p["importance"]["hidden"], keys))
        user = softmax(dense(p["importance"]["query"], hidden)[:, 0]) @ steps
        recency = self.scorer["recency"]["embedding"][min(int(hours // 2), 23)]
        gate = sigmoid(network("recency_gate", np.append(content, recency)))
        guess = (1 - gate) * network("content", content) + gate * network("by_recency", recency)
        popularity = guess + self.scorer["click_rate_weight"] * rate
        gate = sigmoid(network("user_gate", user))
        return 2 * gate * (user @ matching) + 2 * (1 - gate) * popularity
