"""What the statistics ask of a selected trial, beyond its history."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from study.analysis import crossed
from study.analysis.crossed import Estimate, Sampling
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

    def losses(self, trial: Trial, epoch: int) -> NDArray[Any] | None:
        """Of each test example."""

    def groups(self, trial: Trial, epoch: int) -> GroupValues: ...

    def samplings(self, trial: Trial, epoch: int, wanted: Sequence[Quantity]) -> list[Sampling | None]: ...

    def examples(self, trial: Trial, quantity: Quantity) -> float:
        """How many it rests on, by the sizes that the plan keeps. Infinite if it keeps none."""

    def overlaps(self, trial: Trial, split: str) -> bool:
        """Whether other seeds may be tested on some of its examples, and not on the very same ones."""


class Measurement(NamedTuple):
    """One trial's value of a quantity. `samplings` is empty if no test example decides it, and None if unknown."""

    value: float
    samplings: tuple[Sampling, ...] | None
    examples: float = math.inf  # that it rests on
    overlaps: bool = False


def measurements(
    evidence: Evidence, trial: Trial, goal: Goal, epoch: int, values: Sequence[tuple[Quantity, float]]
) -> list[Measurement]:
    """A verdict is conditional on the training data, and so on a validation split that each seed takes out of it."""
    given = [None, TRAIN, *([] if VAL in goal.split_fingerprints else [VAL])]
    found = iter(evidence.samplings(trial, epoch, [each for each, _ in values if each.column.split not in given]))

    def measured(quantity: Quantity, value: float) -> Measurement:
        if quantity.column.split in given:
            return Measurement(value, ())
        sampling, overlaps = next(found), evidence.overlaps(trial, str(quantity.column.split))
        examples = sampling.examples if sampling else evidence.examples(trial, quantity)
        return Measurement(value, None if sampling is None or overlaps else (sampling,), examples, overlaps)

    return [measured(*each) for each in values]


def difference(method: Measurement, baseline: Measurement) -> Measurement:
    both = None if method.samplings is None or baseline.samplings is None else method.samplings + baseline.samplings
    examples, overlaps = min(method.examples, baseline.examples), method.overlaps or baseline.overlaps
    return Measurement(method.value - baseline.value, both, examples, overlaps)


def over_seeds(by_seed: Iterable[Measurement]) -> Estimate:
    """The examples count only if every seed has their results."""
    values, samplings, examples, overlaps = zip(*by_seed, strict=True)
    found = crossed.estimate(values, None if None in samplings else samplings)
    return replace(found, examples=min(found.examples, *examples), overlaps=any(overlaps))
