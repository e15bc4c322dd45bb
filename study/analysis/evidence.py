"""What the statistics ask of a selected trial, beyond its history."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from study.analysis import crossed
from study.analysis.crossed import Estimate, Sampling
from study.analysis.folds import Models
from study.core.by_group import GroupValues
from study.core.columns import MetricColumn
from study.core.plan import Goal, Trial
from study.core.splits import TRAIN, VAL


class Quantity(NamedTuple):
    """A metric on a split, or within the group at one position of `Plan.groups`."""

    column: MetricColumn
    group: int | None = None


class Evidence(Protocol):
    """Each answer is None, or empty, where it is not at hand."""

    def losses(self, models: Models) -> NDArray[Any] | None:
        """Of each test example."""

    def groups(self, trial: Trial, epoch: int) -> GroupValues: ...

    def pooled(self, models: Models, columns: Sequence[MetricColumn]) -> Mapping[str, float]:
        """A `folds.Pool`."""

    def samplings(self, models: Models, wanted: Sequence[Quantity]) -> list[Sampling | None]:
        """On the models' examples together, which must all be different ones."""

    def examples(self, trials: Sequence[Trial], quantity: Quantity) -> float:
        """How many it rests on, by the sizes that the plan keeps. Infinite if it keeps none."""

    def overlaps(self, trial: Trial, split: str) -> bool:
        """Whether other seeds may be tested on some of its examples, and not on the very same ones."""


class Measurement(NamedTuple):
    """One seed's value of a quantity. `samplings` is empty if no test example decides it, and None if unknown."""

    value: float
    samplings: tuple[Sampling, ...] | None
    examples: float = math.inf  # that it rests on
    overlaps: bool = False


def measurements(
    evidence: Evidence, models: Models, goal: Goal, values: Sequence[tuple[Quantity, float]]
) -> list[Measurement]:
    """A verdict is conditional on the training data, and so on a validation split that each seed takes out of it."""
    given, trials = [None, TRAIN, *([] if VAL in goal.split_fingerprints else [VAL])], [trial for trial, _ in models]
    wanted = [quantity for quantity, _ in values if quantity.column.split not in given]
    divided = [each for each in wanted if trials[0].specification.data.is_divided(str(each.column.split))]
    shared = [each for each in wanted if each not in divided]
    pooled = (each and crossed.over_folds(each, len(models)) for each in evidence.samplings(models, divided))
    averaged = map(_mean, zip(*(evidence.samplings([model], shared) for model in models), strict=True))

    def measured(quantity: Quantity, value: float) -> Measurement:
        if quantity.column.split in given:
            return Measurement(value, ())
        sampling, own = (next(pooled), trials) if quantity in divided else (next(averaged), trials[:1])
        overlaps = evidence.overlaps(trials[0], str(quantity.column.split))
        examples = sampling.examples if sampling else evidence.examples(own, quantity)
        return Measurement(value, None if sampling is None or overlaps else (sampling,), examples, overlaps)

    return [measured(*each) for each in values]


def _mean(by_fold: Sequence[Sampling | None]) -> Sampling | None:
    """Of the mean of several models' results on the same examples."""
    if len(known := [each for each in by_fold if each]) < len(by_fold):
        return None
    return known[0]._replace(deviations=np.mean([each.deviations for each in known], axis=0)) if known[1:] else known[0]


def difference(method: Measurement, baseline: Measurement) -> Measurement:
    both = None if method.samplings is None or baseline.samplings is None else method.samplings + baseline.samplings
    examples, overlaps = min(method.examples, baseline.examples), method.overlaps or baseline.overlaps
    return Measurement(method.value - baseline.value, both, examples, overlaps)


def over_seeds(by_seed: Iterable[Measurement]) -> Estimate:
    """The examples count only if every seed has their results."""
    values, samplings, examples, overlaps = zip(*by_seed, strict=True)
    found = crossed.estimate(values, None if None in samplings else samplings)
    return replace(found, examples=min(found.examples, *examples), overlaps=any(overlaps))
