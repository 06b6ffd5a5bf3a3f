"""The paper's three questions, as weighted differences between cells."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnr_jax.models.hashing import is_custom
from nnr_jax.studies.cells import Cell
from nnr_jax.studies.statistics import Difference, Sample, difference

OVERALL = "all"
AWARE_AGAINST_AGNOSTIC = "Candidate-aware against agnostic"
Weights = dict[Cell, float]


@dataclasses.dataclass(frozen=True)
class Effect:
    """One comparison. An overall one is the mean of its question's others."""

    question: str
    subject: str
    weights: Weights
    difference: Difference
    is_overall: bool = False


def is_papers_grid(cells: Sequence[Cell]) -> bool:
    """Whether the cells vary what the paper does, and are no study of someone's own method.

    Several user encoders over one news encoder would all be set against the same late cell.
    """
    user_sides = collections.defaultdict(set)
    for cell in cells:
        own = {key: value for key, value in cell.variant.items() if key.startswith("user.")}
        if cell.given_name or any(map(is_custom, own.values())):
            return False
        user_sides[cell.model, cell.fusion].add(repr(own))
    return all(len(sides) == 1 for sides in user_sides.values())


def answer(samples: Mapping[Cell, Sample], compare: Mapping[str, Any]) -> list[Effect]:
    """The comparisons that these cells allow, given a config's `compare` section.

    The chance that any interval misses is at most the error rate. By Bonferroni's rule, half of
    it is shared by the overall effects, and half by the others.
    """
    cells, overall, single = list(samples), [], []
    for question, ask in QUESTIONS.items():
        contrasts = list(ask(cells))
        # One seed gives no interval, and must not take away that of the others.
        bounded = [pair for pair in contrasts if all(len(cell.survivors) > 1 for cell in pair[1])]
        for data in dict.fromkeys(map(_data, cells)):
            own = [
                weights for _, weights in bounded or contrasts if _data(next(iter(weights))) == data
            ]
            if len(own) > 1:
                overall.append(
                    (question, f"{OVERALL} (data={data})" if data else OVERALL, _mean(own))
                )
        single += [(question, *contrast) for contrast in contrasts]
    effects, families = [], [family for family in (overall, single) if family]
    for family in families:
        error_rate = compare["error_rate"] / len(families) / len(family)
        for question, subject, weights in family:
            terms = [(weight, samples[cell]) for cell, weight in weights.items()]
            found = difference(terms, error_rate, compare["margin"])
            effects.append(Effect(question, subject, weights, found, family is overall))
    return sorted(effects, key=lambda effect: list(QUESTIONS).index(effect.question))


def _late_against_early(cells: Sequence[Cell]) -> Iterator[tuple[str, Weights]]:
    for early in cells:
        if twins := [cell for cell in cells if early.has_late_twin(cell)]:
            yield f"{early.name}, {early.objective_name}", {**_evenly(twins, 1), early: -1}


def _scl_against_ce(cells: Sequence[Cell]) -> Iterator[tuple[str, Weights]]:
    for scl in [cell for cell in cells if cell.objective == "scl"]:
        wanted = (scl.model, scl.fusion, "ce")
        alike = [cell for cell in cells if (cell.model, cell.fusion, cell.objective) == wanted]
        if twins := [cell for cell in alike if scl.agrees_with(cell)]:
            yield f"{scl.name}, {scl.fusion}", {scl: 1, **_evenly(twins, -1)}


def _aware_against_agnostic(cells: Sequence[Cell]) -> Iterator[tuple[str, Weights]]:
    """These are all early cells, since late fusion makes every model candidate-agnostic."""
    agnostic = [cell for cell in cells if cell.fusion == "early" and not cell.candidate_aware]
    for aware in [cell for cell in cells if cell.candidate_aware]:
        alike = [cell for cell in agnostic if cell.objective == aware.objective]
        if others := [cell for cell in alike if aware.agrees_with(cell, despite=("user.",))]:
            yield f"{aware.name}, {aware.objective_name}", {aware: 1, **_evenly(others, -1)}


def _evenly(cells: Sequence[Cell], total: float) -> Weights:
    return dict.fromkeys(cells, total / len(cells))


def _mean(contrasts: Sequence[Weights]) -> Weights:
    """The mean of contrasts. A cell that is set against several, as late LSTUR is, counts once."""
    subjects = [frozenset(cell for cell in weights if weights[cell] > 0) for weights in contrasts]
    repeats = collections.Counter(subjects)
    total: Weights = collections.defaultdict(float)
    for subject, weights in zip(subjects, contrasts, strict=True):
        for cell, weight in weights.items():
            total[cell] += weight / repeats[subject] / len(repeats)
    return dict(total)


def _data(cell: Cell) -> str:
    return cell.variant.get("data", "")


QUESTIONS = {
    "Late against early fusion": _late_against_early,
    "SCL against CE": _scl_against_ce,
    AWARE_AGAINST_AGNOSTIC: _aware_against_agnostic,
}
