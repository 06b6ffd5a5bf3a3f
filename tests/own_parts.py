"""Parts as a user would write them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import nnr_jax


def mean(steps, mask):
    return (steps * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)


class Words(nn.Module):
    width: int = 7

    @nn.compact
    def __call__(self, words, mask, category, train=False):
        words = nn.Dropout(0.1, deterministic=not train)(words)
        pooled = nnr_jax.AdditiveAttention(4)(words, mask)
        return nn.Dense(self.width)(jnp.concatenate([pooled, category.vectors[:, 0]], axis=-1))


class Mean(nn.Module):
    @nn.compact
    def __call__(self, clicks, mask):
        return nn.Dense(clicks.shape[-1])(mean(clicks, mask))


class BestMatch(nn.Module):
    def __call__(self, clicks, mask, candidate):
        matches = jnp.einsum("pcw,pw->pc", clicks, candidate)
        return jax.nn.logsumexp(matches, axis=1, where=mask)


def hinge(scores, mask, user_vectors, candidate_vectors):
    shortfall = nn.relu(1 - scores[..., :1] + scores[..., 1:])
    norms = (user_vectors**2 + candidate_vectors**2).mean(axis=-1)
    return shortfall.mean(where=mask[..., 1:]) + 0.01 * norms.mean(where=mask)


def top_is_click(scores, labels, mask):
    return labels[np.arange(len(scores)), scores.argmax(axis=1)]
