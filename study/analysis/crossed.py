"""A mean over seeds, with its error for new seeds and new test examples together.

All seeds are measured on the same examples, so seeds and examples are crossed random effects (Obuchowski and Rockette
1995, with a cautious form of the degrees of freedom of Hillis 2007). The mean's variance has two parts:

    a   the sample variance of the seeds' values, over their number
    b   the mean covariance of two seeds' values over samples of examples, and at least 0

More seeds shrink a. Only more examples shrink b.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy  # which imports its parts when they are first used
from numpy.typing import NDArray

ALPHA = 0.05
_CONFIDENCE = 0.8
_ROUNDING = 1e-9  # differences of accuracies that are equal as fractions are not quite equal as floats


class Sampling(NamedTuple):
    """How one model's metric would vary on other examples.

    Attributes:
        deviations: The dot product of two models' is the covariance of their metrics, if they have the same `key`.
        key: Identifies the examples. Models that were measured on different ones vary independently.
        examples: How many independent examples the metric rests on: for the worst group, the smallest group's.
        degrees: Of freedom, of a variance that is estimated from the deviations.
        is_accuracy: Whether it counts right answers.
    """

    deviations: NDArray[np.floating[Any]]
    key: str
    examples: float
    degrees: float
    is_accuracy: bool = False


class Part(NamedTuple):
    """One part of a variance, with its degrees of freedom."""

    variance: float
    degrees: float


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """`of_examples` is None if the examples' results are unknown, or if the seeds' test sets overlap in part."""

    n: int
    mean: float
    of_seeds: Part
    of_examples: Part | None
    examples: float = math.inf  # if their number is unknown, or none decides the value
    overlaps: bool = False
    is_zero: bool = False  # on every seed, and on every example as far as is known

    def interval(self) -> tuple[float, float]:
        """At 95%. NaN with one seed, or if nothing varies."""
        error, degrees = self._error()
        margin = error * scipy.special.stdtrit(degrees, 1 - ALPHA / 2)
        return self.mean - margin, self.mean + margin

    def interval_of_share(self) -> tuple[float, float]:
        """For a mean from 0 to 1, whose variance shrinks towards either end, so that `interval` is too narrow there.

        It is Clopper and Pearson's, for the number of examples at which a share would have the same margin of error.
        """
        margin, share = self.interval()[1] - self.mean, self.mean
        if math.isnan(margin):
            return math.nan, math.nan
        size = share * (1 - share) * (scipy.special.ndtri(ALPHA / 2) / margin) ** 2 or self.examples
        right, wrong = share * size, (1 - share) * size
        lower = scipy.special.betaincinv(right, wrong + 1, ALPHA / 2) if right else 0.0
        return lower, scipy.special.betaincinv(right + 1, wrong, 1 - ALPHA / 2) if wrong else 1.0

    def p(self, *more: Part) -> float:
        """Of the two-sided test that the true mean is 0. `more` are further parts of the variance."""
        error, degrees = self._error(*more)
        return float(2 * scipy.special.stdtr(degrees, -abs(self.mean) / error))

    def p_within(self, margin: float, *more: Part) -> float:
        """Of the two one-sided tests that the true mean lies beyond ±margin."""
        error, degrees = self._error(*more)
        return float(scipy.special.stdtr(degrees, (abs(self.mean) - margin) / error))

    def _error(self, *more: Part) -> tuple[float, float]:
        """The standard error, and its degrees of freedom by Satterthwaite's formula.

        A variance from three seeds is often far too small, and the formula would then trust the examples' many degrees.
        That gives 8% false verdicts. So each part enters it at its 80% upper confidence bound.
        """
        parts = [part for part in (self.of_seeds, self.of_examples, *more) if part and part.variance != 0]
        variance = sum(part.variance for part in parts)
        if not 0 < variance < math.inf:
            return math.nan, math.nan
        bounds = [part.variance / variance * _most_over_estimate(part.degrees) for part in parts]
        squares = (bound**2 / part.degrees for bound, part in zip(bounds, parts, strict=True))
        return math.sqrt(variance), sum(bounds) ** 2 / sum(squares)


def _most_over_estimate(degrees: float) -> float:
    return float(degrees / scipy.special.chdtri(degrees, _CONFIDENCE)) if degrees < math.inf else 1.0


def estimate(values: Sequence[float], samplings: Sequence[Sequence[Sampling]] | None) -> Estimate:
    """From a value for each seed.

    `samplings` has, for each seed, that of the model, and then that of any model whose value was subtracted. A value
    that does not depend on test examples has none.
    """
    n, mean = len(values), float(np.mean(values))
    spread = float(np.std(values, ddof=1)) if n > 1 else math.nan
    # Two seeds can improve by exactly the same number of examples. Rounding must not make that a tiny variance.
    of_seeds = Part(0.0 if spread <= _ROUNDING * abs(mean) else spread * spread / n, max(1, n - 1))
    if samplings is None:
        return Estimate(n=n, mean=mean, of_seeds=of_seeds, of_examples=None, is_zero=not any(values))
    by_seed, every = [_differences(each) for each in samplings], [each for own in samplings for each in own]
    examples = min((each.examples for each in every), default=math.inf)
    variance = max(0.0, _mean_covariance(by_seed))
    is_shared = len({key for each in by_seed for key in each}) < sum(map(len, by_seed))
    if is_shared and any(each.is_accuracy for each in every):
        # A sample in which the models hardly ever disagree would give a variance near 0: allow for one more example.
        variance += 1 / examples**2
    return Estimate(
        n=n,
        mean=mean,
        of_seeds=of_seeds,
        of_examples=Part(variance, max(1, min((each.degrees for each in every), default=1))),
        examples=examples,
        is_zero=not any(values) and not any(vector.any() for each in by_seed for vector in each.values()),
    )


def over_folds(pooled: Sampling, folds: int) -> Sampling:
    """Each example also trains the other folds' models, so it moves a pooled result by more than its own error.

    The variance is widened as Nadeau and Bengio (2003) do, by the ratio of all tested rows to one fold's training rows.
    """
    return pooled._replace(deviations=pooled.deviations * math.sqrt(1 + folds / (folds - 1)))


def _differences(samplings: Sequence[Sampling]) -> dict[str, NDArray[Any]]:
    """By key, the first one's deviations minus the second one's."""
    found: dict[str, Any] = defaultdict(float)
    for sign, each in zip((1, -1), samplings, strict=False):
        found[each.key] = found[each.key] + sign * each.deviations
    return found


def _mean_covariance(by_seed: Sequence[dict[str, NDArray[Any]]]) -> float:
    """Over all pairs of different seeds. It uses Σ_s≠t z_s·z_t = |Σ z_s|² − Σ |z_s|²."""
    total: dict[str, Any] = defaultdict(float)
    for each in by_seed:
        for key, vector in each.items():
            total[key] = total[key] + vector
    own = _squares(vector for each in by_seed for vector in each.values())
    return (_squares(total.values()) - own) / max(1, len(by_seed) * (len(by_seed) - 1))


def _squares(vectors: Iterable[NDArray[Any]]) -> float:
    return sum(float(vector @ vector) for vector in vectors)
