"""What the statistics ask of a selected trial, beyond its history."""

from collections.abc import Iterable, Sequence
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


class Measurement(NamedTuple):
    """One trial's value of a quantity. `samplings` is empty if no test example decides it, and None if unknown."""

    value: float
    samplings: tuple[Sampling, ...] | None


def measurements(
    evidence: Evidence, trial: Trial, goal: Goal, epoch: int, values: Sequence[tuple[Quantity, float]]
) -> list[Measurement]:
    """A verdict is conditional on the training data, and so on a validation split that each seed takes out of it."""
    given = [None, TRAIN, *([] if VAL in goal.split_fingerprints else [VAL])]
    found = iter(evidence.samplings(trial, epoch, [each for each, _ in values if each.column.split not in given]))

    def samplings(quantity: Quantity) -> tuple[Sampling, ...] | None:
        if quantity.column.split in given:
            return ()
        return None if (sampling := next(found)) is None else (sampling,)

    return [Measurement(value, samplings(quantity)) for quantity, value in values]


def difference(method: Measurement, baseline: Measurement) -> Measurement:
    both = None if method.samplings is None or baseline.samplings is None else method.samplings + baseline.samplings
    return Measurement(method.value - baseline.value, both)


def over_seeds(by_seed: Iterable[Measurement]) -> Estimate:
    """The examples count only if every seed has their results."""
    values, samplings = zip(*by_seed, strict=True)
    return crossed.estimate(values, None if None in samplings else samplings)
