"""Makes a plain Linen module a part. It asks for an input by naming an argument after it."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from nnr_jax.custom.calling import call, parameters, require_shape
from nnr_jax.custom.identity import Custom, name_of
from nnr_jax.data.fields import PIECES, VOCABULARY_OF
from nnr_jax.errors import InputError
from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.parts import (
    LOSSES,
    Article,
    Needs,
    NewsEncoder,
    Scorer,
    UserEncoder,
    UserVector,
)

TRAINING, NOT_TRAINING = ("train", "training"), ("deterministic",)
# Training forgets this share of user ids, so that the vector of unseen users is trained too.
FORGET = 0.1


def _asked(custom: Custom, *known: str) -> tuple[set[str], tuple[str, ...]]:
    """Which of the known inputs it names. Its other required arguments are numeric columns."""
    names = parameters(custom.part.__call__)
    others = [n for n in names if names[n] and n not in (*known, *TRAINING, *NOT_TRAINING)]
    return set(known) & set(names), tuple(others)


def _run(adapter: Any, role: str, inputs: Mapping[str, Any], shape: tuple, meaning: str) -> Array:
    training = adapter.has_rng("dropout")
    modes = dict.fromkeys(TRAINING, training) | dict.fromkeys(NOT_TRAINING, not training)
    result = call(role, adapter.custom, adapter.part.__call__, {**inputs, **modes})
    if state := set(adapter.variables) - {"params", "intermediates", LOSSES}:
        raise InputError(f"the {role} {name_of(adapter.custom)} must not keep {', '.join(state)}")
    return require_shape(role, adapter.custom, result, shape, meaning)


def _never_empty(steps: Array, mask: Array) -> Tokens:
    """Padding is zero, and an empty row gets one zero step: a mean or a softmax stays finite."""
    return Tokens(jnp.where(mask[..., None], steps, 0), mask.at[:, 0].set(True))


class CustomNews(NewsEncoder):
    custom: Custom = Custom()
    category_width: int = 100
    found_width: int = 0

    @property
    def needs(self) -> Needs:
        known, columns = _asked(
            self.custom, *(VOCABULARY_OF.keys() - {PIECES}), "words", "mask", "time"
        )
        fields = {"title" if name in ("words", "mask") else name for name in known} - {"time"}
        return Needs(
            tuple(sorted(fields)), self.category_width, time="time" in known, columns=columns
        )

    @property
    def output_width(self) -> int:
        return self.found_width

    @nn.nowrap
    def sized(self, tables: Mapping[str, int], columns: Mapping[str, int]) -> "CustomNews":
        def encode() -> Array:
            article: dict = {name: jnp.zeros((3, columns[name])) for name in self.needs.columns}
            for name in self.needs.fields:
                table = VOCABULARY_OF[name]
                shape = (3, 1 if table == "categories" else 5)
                article[name] = Tokens(jnp.zeros((*shape, tables[table])), jnp.ones(shape, bool))
            inputs = (jax.random.key(0), article, jnp.zeros(3, jnp.int32))
            return self.init_with_output(*inputs, method="personalize")[0]

        if not self.needs.fields and not self.needs.columns:
            raise InputError(f"the news encoder {name_of(self.custom)} must name an article field")
        return self.clone(found_width=jax.eval_shape(encode).shape[1])

    def setup(self) -> None:
        self.part = self.custom.part

    def __call__(self, article: Article) -> Any:
        return dict(article) if self.needs.time else self.personalize(article, None)

    def per_user(self, user: Any, time: Any = None) -> Any:
        return time

    def personalize(self, state: Any, user: Any) -> Array:
        inputs = {**state, **{name: _never_empty(*state[name]) for name in self.needs.fields}}
        if "title" in inputs:
            inputs["words"], inputs["mask"] = inputs["title"]
        shape = (len(jax.tree.leaves(state)[0]), self.found_width or None)
        return _run(self, "news encoder", {**inputs, "time": user}, shape, "[articles, width]")


class CustomUser(UserEncoder):
    custom: Custom = Custom()
    user_width: int = 50

    @property
    def needs(self) -> Needs:
        known, columns = _asked(self.custom, "clicks", "mask", "user", "candidate", "time")
        if "clicks" not in known:
            raise InputError(
                f"the user encoder {name_of(self.custom)} must take `clicks` and `mask`"
            )
        user = UserVector(self.user_width, FORGET) if "user" in known else None
        return Needs(
            user=user, candidate="candidate" in known, time="time" in known, columns=columns
        )

    def setup(self) -> None:
        self.part = self.custom.part

    def __call__(self, clicks: Any, mask: Array, user: Array | None, **extras: Any) -> Any:
        state = {"clicks": clicks, "mask": mask, "user": user, **extras}
        return state if self.needs.candidate else self.attend(state, None)

    def attend(self, state: Any, candidate: Any, **_: Array) -> Array:
        inputs = {**state, "candidate": candidate}
        for name in ("clicks", *self.needs.columns):
            inputs[name], inputs["mask"] = _never_empty(state[name], state["mask"])
        shape = (len(inputs["mask"]), self.width)
        return _run(self, "user encoder", inputs, shape, "[users, the news vector's width]")


class CustomScorer(Scorer):
    custom: Custom = Custom()

    @property
    def needs(self) -> Needs:
        known, columns = _asked(self.custom, "user", "candidate", "clicks", "mask", "time")
        return Needs(clicks=bool(known & {"clicks", "mask"}), time="time" in known, columns=columns)

    @property
    def reads_user(self) -> bool:
        return bool(_asked(self.custom, "user")[0])

    def setup(self) -> None:
        self.part = self.custom.part

    def __call__(self, user: Array, candidate: Any, **extras: Any) -> Array:
        if self.needs.clicks:
            extras["clicks"], extras["mask"] = _never_empty(extras["clicks"], extras["mask"])
        inputs = {**extras, "user": user, "candidate": candidate}
        return _run(self, "scorer", inputs, (len(user),), "a score for each pair")
