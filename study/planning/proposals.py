"""One adaptive round: further settings from Optuna's TPE, which is told the scores so far and keeps nothing."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from search_spaces import draws
from search_spaces.distributions import Choice, Distribution, Range
from search_spaces.draws import Axes, Coordinates
from study.core.specification import digest

Scores = Mapping[Coordinates, float]  # in the order of the draws; higher is better, and the worst is -inf
_ASKS = 10  # for one setting that is new, before a random one is taken


def key(axes: Axes, scores: Scores, count: int, seed: list[Any]) -> str:
    """A hash of all that `propose` is given, so a stored round is used only where it would be proposed again."""
    outlines = {name: vars(a) if isinstance(a, Range) else [a.size, a.is_ordered] for name, a in axes.items()}
    return digest([outlines, [[place, repr(score)] for place, score in scores.items()], count, seed])


def propose(axes: Axes, scores: Scores, count: int, seed: list[Any]) -> list[Coordinates]:
    """`count` settings that differ from each other and from those with scores, or all that the axes have left."""
    import optuna

    distributions = {name: _distribution(axis) for name, axis in axes.items()}
    found: list[Coordinates] = []
    with _quiet():
        # The constant liar keeps a round's settings apart: it counts those that were already asked for as poor.
        sampler = optuna.samplers.TPESampler(
            seed=int(digest(seed, 8), 16), n_startup_trials=1, multivariate=True, constant_liar=True
        )
        search = optuna.create_study(direction="maximize", sampler=sampler)
        for place, score in scores.items():
            told = {
                n: a.quantile(c) if isinstance(a, Range) else c for (n, a), c in zip(axes.items(), place, strict=True)
            }
            search.add_trial(optuna.trial.create_trial(params=told, distributions=distributions, value=score))
        while len(found) < min(count, draws.size(axes) - len(scores)):
            used = {*scores, *found}
            for _ in range(_ASKS):
                asked = search.ask(distributions).params
                place = tuple(
                    a.coordinate(asked[n]) if isinstance(a, Range) else int(asked[n]) for n, a in axes.items()
                )
                if place not in used:
                    break
            found.append(draws.unused(axes, place, used, [*seed, len(found)]))
    return found


def mean_score(by_seed: list[float]) -> float:
    """A seed without a finite score, as after a divergence, makes its setting the worst."""
    return math.fsum(by_seed) / len(by_seed) if all(map(math.isfinite, by_seed)) else -math.inf


def _distribution(axis: Distribution) -> Any:
    from optuna import distributions

    if not isinstance(axis, Choice):
        return distributions.FloatDistribution(0, 1)
    if axis.is_ordered:
        return distributions.IntDistribution(0, axis.size - 1)
    return distributions.CategoricalDistribution(range(axis.size))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    from optuna import logging

    before = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(before)
