"""Writes one seed's model as files that JAX can run without this package."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from jax import Array

from nnr_jax import notes
from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.data.article_vectors import ARTICLE_VECTORS
from nnr_jax.data.encoded import FIRST_ID
from nnr_jax.data.fields import CATEGORY_INDEX, stored_column
from nnr_jax.data.signals.spec import SIGNALS
from nnr_jax.errors import InputError
from nnr_jax.evaluation.evaluator import encode_catalogue
from nnr_jax.files import replacing, write_json
from nnr_jax.models.base import UserVector
from nnr_jax.models.build import Params
from nnr_jax.models.recommender import Recommender
from nnr_jax.models.whole import click_inputs
from nnr_jax.runs.outputs import checked_folder
from nnr_jax.runs.provenance import describe_model
from nnr_jax.runs.serving.articles import ArticleEncoder
from nnr_jax.runs.trained import CustomParts, TrainedModel
from nnr_jax.runs.workdir import PathLike

PLATFORMS = ("cpu", "cuda", "tpu")
# The format of `jax.export` has 32-bit offsets.
MOST_BYTES = 2 * 10**9
Inputs = Mapping[str, Any]


def export(
    workdir: PathLike,
    out: PathLike,
    *,
    seed: int | str | None = None,
    articles: pd.DataFrame | PathLike | None = None,
    article_vectors: PathLike | None = None,
    language_model: PathLike | None = None,
    parts: CustomParts = (),
    quiet: bool = False,
) -> None:
    """Writes a seed's article vectors as Parquet, and its encoders and scorer by `jax.export`.

    Args:
        workdir: The run, or its folder.
        out: A new folder.
        seed: By default, the one that validated best.
        articles: A frame, or a log's folder. By default, every article of the run's data.
        article_vectors: The run's file of them if it has moved, or one with these articles.
        language_model: The run's language model, if it has moved.
        parts: The run's custom modules, or a config or config file that holds them.
        quiet: Whether to hide the notes.
    """
    with notes.showing(not quiet):
        run, path = (
            TrainedModel.open(workdir, parts, language_model, article_vectors),
            checked_folder(out),
        )
        chosen, *others = run.choose_seeds(seed)
        if others:
            raise InputError("an export holds one seed; give its number")
        encoder = ArticleEncoder(run)
        log = encoder.completed(run.catalogue(articles, getattr(workdir, "data", None)))
        catalogue, length = encoder.encode(log), run.experiment.grouping.history_length
        functions = Functions(run.recommender, run.params(chosen), catalogue)
        functions.require_small_enough()
        with replacing(path) as draft:
            draft.mkdir()
            _write_table(
                draft / "articles.parquet", log.articles["id"], functions.article_columns()
            )
            if vectors := functions.user_columns():
                _write_table(draft / "users.parquet", run.vocabularies["users"].trained, vectors)
            write_json(draft / "tokens.json", encoder.tokens(log, catalogue))
            inputs = functions.inputs(length)
            for name, given in inputs.items():
                (draft / f"{name}.jax").write_bytes(_serialized(getattr(functions, name), given))
            about = {
                "model": describe_model(run.experiment.settings),
                "seed": chosen,
                "history_length": length,
                "protocol": run.results.signals,
                "signals": run.experiment.parts.signals.columns,
                "inputs": {
                    function: {
                        name: f"{like.dtype}{list(like.shape)}" for name, like in given.items()
                    }
                    for function, given in inputs.items()
                },
            }
            write_json(draft / "export.json", about)
        notes.say(f"Wrote {path} from seed {chosen}, with {len(log.articles):,} articles")


class Functions:
    """A model's three parts as functions of named arrays, each with a row for each case."""

    def __init__(self, model: Recommender, params: Params, catalogue: Catalogue) -> None:
        self._model, self._parts, self._catalogue = model, model.parts, catalogue
        self._fields = {name: np.asarray(table) for name, table in catalogue.fields.items()}
        self._frozen = jax.device_put(dict(catalogue.frozen))
        if ARTICLE_VECTORS in self._fields:  # They are inputs, so that any article can be encoded.
            self._fields[ARTICLE_VECTORS] = np.asarray(self._frozen.pop(ARTICLE_VECTORS))
        self._variables = model.variables_for(jax.device_put(params))

    def require_small_enough(self) -> None:
        """Refuses weights that an exported function cannot hold. The users' table is no part."""
        weights = sum(array.nbytes for array in jax.tree.leaves((self._variables, self._frozen)))
        size = weights - sum(table.nbytes for table in self.user_columns().values())
        if size > MOST_BYTES:
            raise InputError(
                f"the weights and these articles' frozen vectors take {size / 1e9:.1f} GB, and an "
                f"export holds {MOST_BYTES / 1e9:g}; give fewer as --articles"
            )

    def news_encoder(self, inputs: Inputs) -> Array:
        def encode(model: Recommender) -> Array:
            fields, frozen = dict(inputs), dict(self._frozen)
            if (vectors := inputs.get(ARTICLE_VECTORS)) is not None:
                fields[ARTICLE_VECTORS] = FIRST_ID + jnp.arange(vectors.shape[0])[:, None]
                frozen[ARTICLE_VECTORS] = vectors
            encoded = model.encode_news(fields, frozen)
            if self._parts.personalised:
                readers = model.readers(self._user_vectors(inputs), inputs.get("time"))
                encoded = model.personalize(encoded, readers)
            return encoded.vectors

        return self._apply(encode)

    def user_encoder(self, inputs: Inputs) -> Array:
        def encode(model: Recommender) -> Array:
            part = model.user_encoder
            own = {
                "user": self._user_vectors(inputs).get(part.needs.user),
                "time": inputs.get("time"),
            }
            if part.needs.candidate:
                own["candidate"] = inputs["candidate"].astype(model.dtype)
                own["candidate_columns"] = model.user_columns(_named(inputs, "candidate_"))
            clicks = inputs["clicks"].astype(model.dtype)
            return model.whole_users(clicks, inputs["mask"], _named(inputs, "clicks_"), own)

        return self._apply(encode)

    def scorer(self, inputs: Inputs) -> Array:
        def score(model: Recommender) -> Array:
            part = model.scorer
            columns = _named(inputs, "candidate_")
            own = {**inputs, **model.columns_for(part, columns)}
            own |= model.by_name({SIGNALS: inputs[SIGNALS]} if SIGNALS in inputs else {})
            own |= {name: inputs[name].astype(model.dtype) for name in ("user", "candidate")}
            if part.needs.clicks:
                clicks = {"clicks": inputs["clicks"].astype(model.dtype)}
                own |= click_inputs(part, inputs["mask"], clicks)
            return model.with_signals(
                part.run("__call__", own), inputs, columns.get(CATEGORY_INDEX)
            )

        return self._apply(score)

    def inputs(self, length: int) -> dict[str, dict[str, jax.ShapeDtypeStruct]]:
        """What each function takes, for any number of rows."""
        (rows,) = jax.export.symbolic_shape("rows")

        def like(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((rows, *shape), dtype)

        def columns(part: Any, prefix: str, *axes: int) -> dict:
            names = map(stored_column, self._parts.article_columns(part))
            signals = self._parts.click_signals if part is user else ()
            return {
                prefix + name: like(*axes, *fields[name].shape[1:], dtype=fields[name].dtype)
                for name in names
            } | {prefix + name: like(*axes, 1) for name in signals}

        _, user, scorer = self._parts
        fields, vector = self._fields, like(user.width)
        history = {"clicks": like(length, user.width), "mask": like(length, dtype=bool)}
        inputs: dict = {
            "news_encoder": {n: like(*t.shape[1:], dtype=t.dtype) for n, t in fields.items()},
            "user_encoder": history | columns(user, "clicks_", length),
            "scorer": {"user": vector, "candidate": vector} | columns(scorer, "candidate_"),
        }
        if user.needs.candidate:
            inputs["user_encoder"] |= {"candidate": vector} | columns(user, "candidate_")
        if scorer.needs.clicks:
            inputs["scorer"] |= history
        if signals := self._parts.signals:
            inputs["scorer"] |= dict.fromkeys(signals.context, like())
            inputs["scorer"][SIGNALS] = like(len(signals.columns))
        if self._parts.head:
            inputs["scorer"][f"candidate_{CATEGORY_INDEX}"] = like(1, dtype=np.int32)
        for given, needs in zip(inputs.values(), (part.needs for part in self._parts), strict=True):
            given |= dict.fromkeys(needs.pair_features, like())
            given |= {"time": like(dtype=np.int32)} if needs.time else {}
            given |= {_input_name(needs.user): like(needs.user.width)} if needs.user else {}
        return inputs

    def article_columns(self) -> dict[str, np.ndarray]:
        """The articles' vectors, unless those depend on the reader, and the encoder's inputs."""
        if self._parts.personalised:
            return self._fields
        starts = (0, len(next(iter(self._fields.values()))))
        encoded = encode_catalogue(self._model, self._variables, self._catalogue, starts)
        return {"vector": np.asarray(encoded.vectors, np.float32), **self._fields}

    def user_columns(self) -> dict[str, np.ndarray]:
        """The id vectors of the users of training."""
        tables = self._variables["params"].get("embeddings", {})
        wanted = self._parts.user_vectors
        return {_input_name(kind): np.asarray(tables[kind.table][FIRST_ID:]) for kind in wanted}

    def _user_vectors(self, inputs: Inputs) -> dict[UserVector | None, Array]:
        """They are inputs, since a table of many users would not fit into an exported function."""
        given = [kind for kind in self._parts.user_vectors if _input_name(kind) in inputs]
        return {kind: inputs[_input_name(kind)].astype(self._model.dtype) for kind in given}

    def _apply(self, method: Callable[[Recommender], Array]) -> Array:
        return jnp.asarray(self._model.apply(self._variables, method=method), jnp.float32)


def _serialized(function: Callable[[Inputs], Array], inputs: Inputs) -> bytearray:
    """Under `vmap` a part sees one row, and so need not cope with an unknown number of them."""

    def one_row(row: Inputs) -> Array:
        return function({name: array[None] for name, array in row.items()})[0]

    return jax.export.export(jax.jit(jax.vmap(one_row)), platforms=PLATFORMS)(inputs).serialize()


def _input_name(kind: UserVector) -> str:
    return f"id_vector_{kind.width}"


def _named(inputs: Inputs, prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): inputs[name] for name in inputs if name.startswith(prefix)}


def _write_table(path: Path, ids: Any, columns: Mapping[str, np.ndarray]) -> None:
    lists = {
        name: pa.FixedSizeListArray.from_arrays(table.ravel(), table.shape[1])
        for name, table in columns.items()
    }
    with path.open("wb") as file:
        pq.write_table(pa.table({"id": pa.array(list(ids), pa.string()), **lists}), file)
