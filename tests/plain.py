"""The slow way: every pair on its own, and every mention encoded at full padding."""

import jax
import jax.numpy as jnp
import numpy as np

from nnr_jax.data.fields import VOCABULARY_OF
from nnr_jax.models.embeddings import Tokens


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
        return wanted and look_up(wanted.name, log.user_ids[owners].repeat(repeats))

    def forward(model):
        news, user = model.news_encoder, model.user_encoder

        def columns(articles):
            return {n: jnp.asarray(log.articles.fields[n][articles]) for n in user.needs.columns}

        def encode(articles):
            ids = {name: field[articles.ravel()] for name, field in log.articles.fields.items()}
            encoded = news(
                {
                    n: Tokens(news.per_token(n, look_up(VOCABULARY_OF[n], i)), jnp.asarray(i != 0))
                    if n in news.needs.fields
                    else jnp.asarray(i)
                    for n, i in ids.items()
                }
            )
            if news.needs.user:
                return news.personalize(
                    encoded, news.per_user(user_vector(news, articles.shape[1]))
                )
            return encoded

        candidates = encode(impressions.candidates.values[:, None])
        clicked = user.per_click(encode(clicks))
        clicked = jax.tree.map(lambda x: x.reshape(*clicks.shape, *x.shape[1:]), clicked)
        vectors = user(clicked, mask, user_vector(user), **columns(clicks))
        if user.needs.candidate:
            vectors = user.attend(
                vectors, user.per_candidate(candidates), **columns(impressions.candidates.values)
            )
        return model.scorer(vectors, model.scorer.per_candidate(candidates))

    scores, sown = model.apply({"params": params}, method=forward, mutable=["losses"])
    return (
        (scores, _auxiliary(sown.get("losses", {}), impressions, mask)) if with_losses else scores
    )


def _auxiliary(sown, impressions, mask):
    """Training draws a non-click once for each click, and an impression's history once."""
    labels, owners = impressions.labels, impressions.candidates.owners()
    pairs = np.where(labels.values, 1, labels.count(labels.values)[owners])
    clicks = mask * (labels.positions() == 0)[:, None]
    weights = {"news_encoder": jnp.concatenate([pairs, clicks.ravel()]), "user_encoder": pairs}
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
