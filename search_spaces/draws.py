"""Quasi-random draws: from Sobol points to distinct coordinates, which agree between methods on the shared axes."""

import hashlib
import itertools
import json
import math
import warnings
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from search_spaces import limits
from search_spaces.distributions import Distribution

Axes = Mapping[str, Distribution]  # those with more than one value, sorted by name
Coordinates = tuple[float, ...]  # one for each of the axes
Quantiles = Mapping[str, float]
_TRIES_PER_DIGIT = 8


def sobol(seed: int, count: int, dimensions: int) -> list[list[float]]:
    """Scrambled Sobol points. Asking for more points, or for more dimensions, keeps the earlier numbers."""
    import numpy as np
    from scipy.stats import qmc

    # The scrambling depends on the engine's number of dimensions, so that is always the same.
    engine = qmc.Sobol(limits.AXES, rng=np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore"):  # SciPy would prefer a power of 2
        return list(engine.random(count)[:, :dimensions].tolist())


def size(axes: Axes) -> float:
    return math.prod(axis.size for axis in axes.values())


def shared(axes: Axes, points: Sequence[Quantiles], seed: int) -> list[dict[str, float]]:
    """The coordinates of each draw on the shared axes. None comes again until all have been drawn."""
    found: list[dict[str, float]] = []
    used: set[Coordinates] = set()
    for draw, point in enumerate(points):
        if len(used) == size(axes):
            used.clear()
        used.add(coordinates := unused(axes, _at(axes, point), used, ["shared", draw, seed]))
        found.append(dict(zip(axes, coordinates, strict=True)))
    return found


def of_method(
    axes: Axes, points: Sequence[Quantiles], given: Sequence[Mapping[str, float]], seed: int
) -> list[Coordinates]:
    """Distinct draws, as many as there are points or as the axes allow. `given` has the coordinates on shared axes.

    A draw that repeats an earlier one is moved along the method's own axes, so that it stays paired.
    """
    found: dict[Coordinates, None] = {}
    uses: Counter[Coordinates] = Counter()
    for draw, (point, fixed) in enumerate(zip(points, given, strict=True)):
        if len(found) == size(axes):
            break
        first = tuple(fixed[name] if name in fixed else axis.coordinate(point[name]) for name, axis in axes.items())
        # Only a method that has replaced one of the shared axes can run out of values of its own.
        own = {name: axis for name, axis in axes.items() if name not in fixed}
        kept = fixed if uses[_part(axes, first, fixed)] < size(own) else ()
        found[coordinates := unused(axes, first, found, ["own", draw, seed], kept)] = None
        uses[_part(axes, coordinates, fixed)] += 1
    return list(found)


def unused(
    axes: Axes, first: Coordinates, used: Container[Coordinates], seed: object, kept: Container[str] = ()
) -> Coordinates:
    """`first`, or if that is used, random coordinates that differ from it only on axes that are not `kept`.

    There must be some. They come from a hash, which no library's version can change.
    """
    found = first
    for attempt in itertools.count():
        if found not in used:
            break
        found = tuple(
            old if name in kept else axis.coordinate(_random([seed, attempt, name]), attempt // _TRIES_PER_DIGIT)
            for (name, axis), old in zip(axes.items(), first, strict=True)
        )
    return found


def _at(axes: Axes, point: Quantiles) -> Coordinates:
    return tuple(axis.coordinate(point[name]) for name, axis in axes.items())


def _part(axes: Axes, coordinates: Coordinates, names: Container[str]) -> Coordinates:
    return tuple(coordinate for name, coordinate in zip(axes, coordinates, strict=True) if name in names)


def _random(seed: object) -> float:
    return int.from_bytes(hashlib.sha256(json.dumps(seed).encode()).digest()[:6]) / 2**48
