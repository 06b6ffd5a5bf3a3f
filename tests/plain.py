"""The slow way: every pair on its own, and every mention encoded at full padding."""

import jax.numpy as jnp
import numpy as np

from nnr_jax.data.fields import VOCABULARY_OF
from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.whole import article_inputs, click_inputs


def plain_scores(model, params, log, history_length, with_losses=False):
    impressions, owners = log.impressions, log.impressions.candidates.owners()
    clicks = impressions.history.padded(history_length)[owners]
    mask = jnp.asarray(impressions.history.mask(history_length)[owners])

    def look_up(name, ids):
        trained = params.get("embeddings", {}).get(name)
        if trained is None:
            trained = np.zeros((2, log.articles.frozen[name].shape[1]), "f")
        table = jnp.asarray(trained).at[:2].set(0)
        if name in log.articles.frozen:
            table = jnp.concatenate([table, log.articles.frozen[name]])
        return table[ids]

    def user_vector(part, repeats=1):
        wanted = part.needs.user
        return wanted and look_up(wanted.table, log.user_ids[owners].repeat(repeats))

    def forward(model):
        news, user, scorer = model.news_encoder, model.user_encoder, model.scorer
        shown, times = impressions.candidates.values, impressions.seconds()[owners]

        def columns(part, articles):
            stored = {
                name: jnp.asarray(log.articles.fields[name][articles])
                for name in model.parts.columns
            }
            return model.columns_for(part, stored)

        def encode(articles):
            ids = {name: log.articles.fields[name][articles.ravel()] for name in news.fields}
            article = {
                name: Tokens(look_up(VOCABULARY_OF[name], own), jnp.asarray(own != 0))
                for name, own in ids.items()
            }
            reader = {
                "user": user_vector(news, articles.shape[1]),
                "time": times.repeat(articles.shape[1]),
            }
            return news.run(
                "__call__", article_inputs(news, article) | columns(news, articles.ravel()) | reader
            )

        candidates = encode(shown[:, None])
        clicked = {"clicks": encode(clicks).reshape(*clicks.shape, -1)}
        inputs = {"candidate": candidates, "time": times, "user": user_vector(user)}
        inputs["candidate_columns"] = columns(user, shown)
        signals, per_click = {}, clicked | columns(user, clicks)
        if log.signals:
            signals, history = log.signals.of_pairs(owners, shown), impressions.history
            for name, values in log.signals.of_clicks(np.arange(len(history)), history).items():
                padded = history.with_values(values).padded(history_length)
                per_click[name] = jnp.float32(padded[owners, :, None])
        vectors = user.run("__call__", inputs | click_inputs(user, mask, per_click))
        inputs |= model.by_name(signals)
        inputs |= {name: feature.values for name, feature in log.pair_features.items()}
        inputs |= click_inputs(scorer, mask, clicked) | columns(scorer, shown) | {"user": vectors}
        categories = log.articles.fields["category_index"][shown] if model.head else None
        return model.with_signals(scorer.run("__call__", inputs), signals, categories)

    scores, sown = model.apply({"params": params}, method=forward, mutable=["losses"])
    if not with_losses:
        return scores
    return scores, _auxiliary(
        sown.get("losses", {}), impressions, mask, model.parts.user.needs.candidate
    )


def _auxiliary(sown, impressions, mask, is_candidate_aware):
    """Training draws a non-click once for each click, and an impression's history once."""
    labels, owners = impressions.labels, impressions.candidates.owners()
    pairs = np.where(labels.values, 1, labels.count(labels.values)[owners])
    clicks = mask * (labels.positions() == 0)[:, None]
    users = pairs if is_candidate_aware else labels.positions() == 0
    weights = {
        "news_encoder": jnp.concatenate([pairs, clicks.ravel()]),
        "user_encoder": users,
        "scorer": pairs,
    }
    return sum(
        jnp.average(jnp.concatenate(values), weights=weights[part])
        for part, losses in sown.items()
        for values in losses.values()
    )


def plain_loss(scores, labels, objective, temperature):
    """For a log in which every impression has exactly four non-clicks."""
    clicked = np.flatnonzero(labels.values)
    owner = labels.owners()[clicked]
    clicks_of = np.bincount(owner)
    odds = jnp.exp(scores / temperature)
    negatives = odds[np.flatnonzero(~labels.values)].reshape(-1, 4).sum(axis=1)
    if objective == "ce":
        return -jnp.log(odds[clicked] / (odds[clicked] + negatives[owner])).mean()
    totals = jnp.zeros(len(labels)).at[owner].add(odds[clicked]) + clicks_of * negatives
    return -(jnp.log(odds[clicked] / totals[owner]) / clicks_of[owner]).sum() / len(labels)
