"""Turns any articles, raw titles too, into the ids of a trained run."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nnr_jax.batching.catalogue import Catalogue
from nnr_jax.data.article_vectors import ARTICLE_VECTORS
from nnr_jax.data.encoded import UNKNOWN
from nnr_jax.data.encoding import encode_log
from nnr_jax.data.fields import VOCABULARY_OF
from nnr_jax.data.log import Log
from nnr_jax.data.readers import read_articles
from nnr_jax.data.vectors import read_vectors
from nnr_jax.errors import InputError
from nnr_jax.runs.trained import TrainedModel


class ArticleEncoder:
    """Turns articles into a run's ids, and looks each new word up in its vector file once."""

    def __init__(self, run: TrainedModel) -> None:
        self._fields, self._vocabularies = run.experiment.fields, dict(run.vocabularies)
        self._run = run
        self._file, words = run.vector_file(), run.vocabularies.get("words")
        self._looked_up = {*words.trained, *words.pretrained.tokens} if words else set()

    def completed(self, log: Log) -> Log:
        """The articles with any precomputed vectors as a column, so that they can join others."""
        if not self._fields.reads_vectors:
            return log
        self._run.require_article_vectors(log)
        vectors = self._fields.vectors_of(log)
        return dataclasses.replace(log, columns=log.columns | {ARTICLE_VECTORS: vectors})

    def encode(self, log: Log) -> Catalogue:
        fields, log = self._fields, self.completed(log)
        if self._file and (new := set(fields.tokenize(log).tokens("words")) - self._looked_up):
            vectors = read_vectors(self._file, new, fields.fold_case)
            self._vocabularies["words"] = self._vocabularies["words"].with_vectors(vectors)
            self._looked_up |= new
        articles = encode_log(log, fields, self._vocabularies, None).articles
        return Catalogue(articles.fields, articles.frozen, (fields.title_length,))

    def tokens(self, log: Log, catalogue: Catalogue) -> dict[str, dict[str, int]]:
        """For each vocabulary, the id of each token that is trained or that these articles hold."""
        ids: dict[str, dict[str, int]] = {}
        for field, tokens in self._fields.tokenize(log).fields.items():
            name = VOCABULARY_OF[field]
            own = ids.setdefault(name, self._vocabularies[name].trained_ids())
            encoded = np.asarray(catalogue.fields[field])[tokens.mask(self._fields.width(field))]
            pairs = zip(tokens.values.tolist(), encoded.tolist(), strict=True)
            own |= {token: number for token, number in pairs if number != UNKNOWN}
        return ids


def from_titles(titles: Sequence[str]) -> Log:
    """Articles that have a title and nothing else."""
    if isinstance(titles, str):
        raise InputError(f"give titles as a list, as in [{titles!r}]")
    ids = [f"title {number}" for number in range(1, len(titles) + 1)]
    return read_articles(pd.DataFrame({"id": ids, "title": list(titles)}))
