"""The base classes of news encoders, user encoders and scorers."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from jax import Array

from nnr_jax.data.fields import PIECES, VOCABULARY_OF
from nnr_jax.data.pair_features import PAIR_FEATURES
from nnr_jax.errors import InputError
from nnr_jax.models.embeddings import Tokens
from nnr_jax.models.part import Part, other_inputs

# `Tokens` for each field of some articles.
Article = Mapping[str, Any]
FIELDS = tuple(sorted(VOCABULARY_OF.keys() - {PIECES}))


@dataclasses.dataclass(frozen=True)
class UserVector:
    """A trained vector for each user id. Parts that ask for the same width share its table.

    Attributes:
        width: The vector's length.
        id_dropout: The share of training users who get zeros, as unseen users do.
        dropout: The rate of ordinary dropout on the vector.
        scale: The standard deviation of its initial values.
    """

    width: int
    id_dropout: float = 0.1
    dropout: float = 0.0
    scale: float = 0.0

    @property
    def table(self) -> str:
        return f"users_{self.width}"


@dataclasses.dataclass(frozen=True)
class Needs:
    """What the data and the batches must provide for a part. It follows from the part's inputs."""

    fields: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    pair_features: tuple[str, ...] = ()
    user: UserVector | None = None
    candidate: bool = False
    clicks: bool = False
    time: bool = False


class NewsEncoder(Part):
    """Turns articles into vectors of the shape `[articles, any width]`.

    `__call__` may name `words` and `mask` for the title, any article field, `article` for a
    mapping of all `fields`, numeric columns, `user` and `time`. With either of the last two, the
    encoder is personalised: it runs for each mention of an article.

    Attributes:
        category_width: The width of the category and subcategory vectors.
    """

    ROLE: ClassVar[str] = "news encoder"
    STAGES: ClassVar[dict[str, int]] = {
        "per_token": 2,
        "per_article": 1,
        "per_user": 0,
        "per_mention": 2,
    }

    category_width: int = 100

    @property
    def fields(self) -> tuple[str, ...]:
        """The article fields to look up: by default, those that the inputs name."""
        named = {"title" if name in ("words", "mask") else name for name in self.inputs}
        return tuple(name for name in FIELDS if name in named)

    @property
    def table_fields(self) -> tuple[str, ...]:
        """The fields whose `per_token` draws no dropout, so that it may run on their table."""
        return ()

    @property
    def user_vector(self) -> UserVector | None:
        """What the input `user` holds."""
        return UserVector(getattr(self, "user_width", 50))

    @property
    def needs(self) -> Needs:
        return Needs(
            fields=self.fields,
            columns=other_inputs(self, (*FIELDS, "article", "words", "mask", "user", "time")),
            user=self.user_vector if "user" in self.inputs else None,
            time="time" in self.inputs,
        )

    @property
    def is_personalised(self) -> bool:
        needs = self.needs
        return needs.user is not None or needs.time

    @property
    def unused_settings(self) -> set[str]:
        reads_categories = any(VOCABULARY_OF[name] == "categories" for name in self.fields)
        return set() if reads_categories else {"category_width"}

    def __call__(self, article: Article, **inputs: Any) -> Array:
        """Runs the stages one after another."""
        article = {
            name: Tokens(self.per_token(name, tokens.vectors), tokens.mask)
            for name, tokens in article.items()
        }
        state = self.run("per_article", inputs, article)
        if not self.is_personalised:
            return state
        return self.run("per_mention", inputs, state, self.run("per_user", inputs))

    def per_token(self, field: str, vectors: Array) -> Array:
        """The stage that sees one token at a time. `per_article` gets its result."""
        return vectors

    def per_article(self, article: Article) -> Any:
        """The stage that runs once for each distinct article. It may name numeric columns.

        It returns the news vectors or, in a personalised encoder, any state for `per_mention`.
        """
        raise InputError(f"{self.description} must define `__call__` or `per_article`")

    def per_user(self) -> Any:
        """The stage that runs once for each user. It may name `user` and `time`."""

    def per_mention(self, state: Any, reader: Any) -> Array:
        """The stage that makes news vectors from the results of `per_article` and `per_user`."""
        raise InputError(f"{self.description} is personalised, so it must define `per_mention`")


class Scorer(Part):
    """Turns pairs of a user and a candidate into scores of the shape `[pairs]`.

    `__call__` may name the vectors `user` and `candidate`, the user's `clicks` and their `mask`,
    `time`, the candidate's numeric columns, pair features and signals. One that names a signal
    takes the place of the head that would add them.
    """

    ROLE: ClassVar[str] = "scorer"
    STAGES: ClassVar[dict[str, int]] = {"per_candidate": 1, "per_pair": 2}

    @property
    def needs(self) -> Needs:
        known = ("user", "candidate", "clicks", "mask", "time", *PAIR_FEATURES)
        return Needs(
            columns=other_inputs(self, known),
            pair_features=tuple(name for name in self.inputs if name in PAIR_FEATURES),
            clicks="clicks" in self.inputs or "mask" in self.inputs,
            time="time" in self.inputs,
        )

    def __call__(self, user: Array, candidate: Array, **inputs: Any) -> Array:
        """Runs the stages one after another."""
        return self.run("per_pair", inputs, user, self.per_candidate(candidate))

    def per_candidate(self, candidate: Array) -> Any:
        """The stage that runs once for each distinct article. `per_pair` gets its result."""
        return candidate

    def per_pair(self, user: Array, candidate: Any) -> Array:
        """The stage that gives the scores. It may name any other input."""
        raise InputError(f"{self.description} must define `__call__` or `per_pair`")


class UserEncoder(Part):
    """Turns users' clicks into vectors of the shape `[users, width]`.

    `__call__` takes `clicks`, `[users, length, width]`, oldest first and then padding, and their
    `mask`. It may also name `user`, `time`, the clicks' numeric columns, `candidate` and
    `candidate_columns`. With a candidate, it runs for each pair of a user and a candidate.

    Attributes:
        width: The width of the news vectors, which is filled in when a model is built.
    """

    ROLE: ClassVar[str] = "user encoder"
    STAGES: ClassVar[dict[str, int]] = {
        "per_click": 1,
        "per_user": 2,
        "per_candidate": 1,
        "per_pair": 2,
    }

    width: int = 0

    @property
    def user_vector(self) -> UserVector:
        """What the input `user` holds."""
        return UserVector(getattr(self, "user_width", 50))

    @property
    def scorer(self) -> Scorer | None:
        """The scorer that goes with this encoder, if it is not the dot product."""
        return None

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings.items() if name != "width"}

    @property
    def needs(self) -> Needs:
        known = ("clicks", "mask", "user", "time", "candidate", "candidate_columns")
        return Needs(
            columns=other_inputs(self, known),
            user=self.user_vector if "user" in self.inputs else None,
            candidate="candidate" in self.inputs,
            time="time" in self.inputs,
        )

    @property
    def inputs(self) -> dict[str, bool]:
        has_pair_stage = self.overrides("per_pair") and self.passes_keywords_on
        return super().inputs | ({"candidate": True} if has_pair_stage else {})

    def __call__(self, clicks: Array, mask: Array, **inputs: Any) -> Array:
        """Runs the stages one after another."""
        state = self.run("per_user", inputs, self.per_click(clicks), mask)
        if not self.overrides("per_pair"):
            return state
        self.require(["candidate"], inputs)
        return self.run("per_pair", inputs, state, self.per_candidate(inputs["candidate"]))

    def per_click(self, clicks: Array) -> Any:
        """The stage that runs once for each distinct article, on vectors with any leading axes."""
        return clicks

    def per_user(self, clicks: Any, mask: Array) -> Any:
        """The stage that runs once for each user, on the results of `per_click`.

        It may name `user`, `time` and the clicks' numeric columns. It returns the user vectors
        or, in an encoder with a `per_pair`, any state for that.
        """
        raise InputError(f"{self.description} must define `__call__` or `per_user`")

    def per_candidate(self, candidate: Array) -> Any:
        """The stage that runs once for each distinct article. `per_pair` gets its result."""
        return candidate

    def per_pair(self, state: Any, candidate: Any) -> Array:
        """The stage that makes a user's vector for one candidate, in a candidate-aware encoder.

        It may name `candidate_columns`: the candidate's values of the clicks' columns, by name.
        """
        return state
