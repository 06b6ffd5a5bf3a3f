"""Synthetic articles, and vectors for their words and entities."""

import json

import numpy as np

from nnr_jax.data.ragged import Ragged
from nnr_jax.data.synthetic import spec as specs
from nnr_jax.data.synthetic.pools import Pool, sometimes
from nnr_jax.data.synthetic.spec import Spec

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
CATEGORIES, SUBCATEGORIES_PER_TOPIC = 17, 8
# How often a word, an entity or a category follows the article's topic, where it carries signal.
ON_TOPIC = {"text": 0.5, "entities": 0.9, "categories": 0.7}
VECTOR_COVERAGE = 0.9


def spell(word: int) -> str:
    rest, last = divmod(word, len(SYLLABLES))
    return (spell(rest - 1) if rest else "") + SYLLABLES[last]


def news_lines(spec: Spec, random: np.random.Generator) -> list[str]:
    """A line of `news.tsv` for each article. Article `i` has the topic `i % spec.topics`."""
    topics = np.arange(spec.articles) % spec.topics
    spellings = np.array([spell(word) for word in range(spec.words)], object)
    words = Pool(spec.words, spec.topics, offset=spec.topics, decay=1.25)
    entities = Pool(spec.entities, spec.topics, offset=spec.topics, decay=1.25)

    def draw(pool: Pool, signal: str, lengths: np.ndarray) -> Ragged:
        rate = ON_TOPIC[signal] if signal in spec.signal else 0
        drawn = pool.draw(sometimes(np.repeat(topics, lengths), rate, random), random)
        return Ragged.from_lengths(drawn, lengths)

    def lengths(quantiles: specs.Quantiles) -> np.ndarray:
        return specs.counts(quantiles, specs.even_shares(spec.articles, random))

    titles = draw(words, "text", lengths(specs.TITLE_LENGTH))
    abstracts = draw(words, "text", lengths(specs.ABSTRACT_LENGTH))
    in_titles = draw(entities, "entities", lengths(specs.TITLE_ENTITIES))
    in_abstracts = draw(entities, "entities", lengths(specs.TITLE_ENTITIES))
    sections = Pool(spec.topics, spec.topics, offset=1, decay=0)
    filed_under = draw(sections, "categories", np.ones(spec.articles, int)).values
    lines = []
    for article, topic in enumerate(filed_under):
        subcategory = topic * SUBCATEGORIES_PER_TOPIC + random.integers(SUBCATEGORIES_PER_TOPIC)
        title, abstract = spellings[titles[article]], spellings[abstracts[article]]
        cells = (
            *(f"N{article}", f"section{topic % CATEGORIES}", f"desk{subcategory}"),
            *(" ".join(title), " ".join(abstract), f"https://synthetic.invalid/{article}"),
            _entity_cell(in_titles[article], title, random),
            _entity_cell(in_abstracts[article], abstract, random),
        )
        lines.append("\t".join(cells) + "\n")
    return lines


def _entity_cell(entities: np.ndarray, words: np.ndarray, random: np.random.Generator) -> str:
    positions = random.permutation(len(words))
    mentions = [
        {
            "Label": f"Synthetic {entity}",
            "Type": "C",
            "WikidataId": f"Q{entity}",
            "Confidence": round(1 - 0.6 * random.random() ** 4, 3),
            "OccurrenceOffsets": [sum(len(word) + 1 for word in words[:position])],
            "SurfaceForms": [words[position]],
        }
        for entity, position in zip(dict.fromkeys(entities.tolist()), positions, strict=False)
    ]
    return json.dumps(mentions)


def vectors(
    count: int, width: int, topics: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The tokens that have a vector, and those vectors: mostly noise, with a hint of the topic."""
    tokens = np.flatnonzero(random.random(count) < VECTOR_COVERAGE)
    hints = random.normal(0, 0.08, (topics, width))[tokens % topics]
    return tokens, hints + random.normal(0, 0.3, (len(tokens), width))
