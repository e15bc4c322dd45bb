"""How a model's metric would vary on other examples: by a formula where there is one, and else by the bootstrap.

Examples that are kept together, such as one patient's visits, are one unit, and are drawn together.
"""

import bisect
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.analysis.crossed import Sampling
from study.core.metrics import CALIBRATION_BINS, Metric, class_scores
from study.core.plan import Sizes
from study.core.splits import GROUPS, UNITS, by_column
from study.measuring.outputs import as_tensors

Array = NDArray[Any]
Inputs = dict[str, Any]  # one split of `measuring.outputs`
VERSION = 1  # of the resamples. Stored samplings are found by it

# A large split gets fewer resamples, so that the time grows slowly. The test's degrees of freedom allow for that.
_MOST_RESAMPLES, _FEWEST_RESAMPLES, _EXAMPLES_IN_ALL = 200, 50, 1_000_000
_EXAMPLES_AT_ONCE = 50_000
_LARGE_TAIL = 200  # beyond this many examples, a tail's exact size changes nothing


class Resampled:
    """One model's results on one split."""

    def __init__(self, inputs: Inputs, split: str) -> None:
        self._inputs, self._split, self._size = inputs, split, len(inputs["losses"])
        self._units: Array | None = np.unique(inputs[UNITS], return_inverse=True)[1] if UNITS in inputs else None
        known = b"".join(inputs[name].tobytes() for name in ("labels", UNITS) if name in inputs)
        self._key = f"{self._size}.{hashlib.sha256(known).hexdigest()[:16]}"

    def sampling(self, metric: Metric, group: int | None = None) -> Sampling:
        """Within a `group`, the metric must be the loss or the accuracy. A user's code runs here: trust it first."""
        if metric.key not in _SHARES:
            return self.bootstrapped(metric)
        rows = slice(None) if group is None else self._members[group]
        own = {name: self._inputs[name] for name in metric.inputs}
        shares = _SHARES[metric.key](**(own if group is None else {name: each[rows] for name, each in own.items()}))
        key = f"{self._key}.{len(shares)}"
        if self._units is not None:
            shares = np.bincount(np.unique(self._units[rows], return_inverse=True)[1], shares)
        examples = behind(metric, self._sizes) if group is None else len(shares)
        deviations = shares * math.sqrt(len(shares) / max(1, len(shares) - 1))
        return Sampling(deviations, key, examples, examples - 1, metric.percent)

    def bootstrapped(self, metric: Metric) -> Sampling:
        """Every model gets the same resamples."""
        from study.measuring.scorer import computable

        metric, units = computable(metric), None if self._units is None else self._units.tobytes()
        values = np.fromiter(self._values(metric, _resamples(self._size, units)), float)
        is_defined = np.isfinite(values)
        if (count := int(is_defined.sum())) < len(values) / 2:
            return Sampling(np.zeros(len(values)), self._key, 0, 0)
        deviations = np.where(is_defined, values - values[is_defined].mean(), 0) / math.sqrt(count - 1)
        examples = min(behind(metric, self._sizes_in(metric)), self._in_tail(metric))
        # What a user's metric counts is unknown, so one that looks like an accuracy is treated as one.
        is_share = "predicted" in self._inputs and bool(((values >= 0) & (values <= 1))[is_defined].all())
        is_accuracy = metric.percent or (metric.own is not None and metric.higher_is_better and is_share)
        return Sampling(deviations, self._key, examples, min(examples, count) - 1, is_accuracy)

    def _values(self, metric: Metric, resamples: list[Array]) -> Iterator[float]:
        """On each resample."""
        import torch

        inputs = {name: self._inputs[name] for name in metric.inputs if name in self._inputs}
        inputs |= {"losses": inputs["losses"].astype(float)} if "losses" in inputs else {}
        counts = {name: each for name, each in inputs.items() if isinstance(each, int)}
        arrays = {name: each for name, each in inputs.items() if name not in counts}
        if metric.key == "calibration_error":
            yield from _calibration_errors(resamples, **arrays)
        elif metric.plugins or self._units is not None:
            for rows in resamples:
                try:
                    yield self._value(metric, {name: each[rows] for name, each in arrays.items()} | counts)
                except Exception:
                    if not metric.plugins:
                        raise
                    yield math.nan  # a user's function may refuse a resample that lacks a class or a group
        else:  # many resamples at once
            step = math.ceil(_EXAMPLES_AT_ONCE / self._size)
            for rows in (np.stack(resamples[start : start + step]) for start in range(0, len(resamples), step)):
                if metric.risk:  # numpy sorts ten times as fast as torch, which then finds them in order
                    yield from metric.compute({"losses": torch.from_numpy(np.sort(arrays["losses"][rows]))}).tolist()
                else:
                    drawn = {name: torch.from_numpy(each[rows]) for name, each in arrays.items()}
                    yield from torch.vmap(lambda each: metric.compute(each | counts))(drawn).tolist()

    def _value(self, metric: Metric, inputs: Inputs) -> float:
        from study.measuring.scorer import computed

        return computed(metric, as_tensors({self._split: inputs})[self._split], self._split).item()

    def _in_tail(self, metric: Metric) -> float:
        """For a risk or a user's function, which may look at the worst examples alone."""
        losses = self._inputs["losses"]
        if metric.risk:
            return in_tail(metric, self._sizes, float(losses.min()), float(losses.max()))
        if metric.own is None:
            return math.inf
        # An example takes the results of the best or the worst one of its class and group, which so keep their sizes.
        parts = [self._as_seen_by(metric)[name] for name in _parts(metric, self._sizes_in(metric))]
        cells = np.unique(np.column_stack([np.zeros(self._size), *parts]), axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(losses, kind="stable")
        best, worst = (rows[np.unique(cells[rows], return_index=True)[1]][cells] for rows in (order, order[::-1]))
        ranks = np.argsort(order[::-1])

        def raised(count: int) -> float:
            return next(self._values(metric, [np.where(ranks < count, worst, best)]))

        low, middle, high = map(raised, (0, self._size // 2, self._size))
        # A metric that does not move one way as results get worse, such as a spread, has no tail.
        if not (math.isfinite(high - low) and low != high and 0 <= round((middle - low) / (high - low), 6) <= 1):
            return math.inf
        return _half_way(lambda count: (raised(count) - low) / (high - low), 0.5 - 1e-9, self._sizes)

    def _as_seen_by(self, metric: Metric) -> Inputs:
        return self._inputs | {GROUPS: self._inputs[by_column(metric.by)]} if metric.by else self._inputs

    def _sizes_in(self, metric: Metric) -> Sizes:
        """A gap in a rate of errors rests on the examples of one class in one group."""
        inputs = self._as_seen_by(metric)
        if metric.compares not in ("positives", "classes"):
            return sizes_of(inputs) if metric.by else self._sizes
        classes = inputs["num_classes"]
        sizes = sizes_of(inputs | {GROUPS: (inputs[GROUPS].T * classes + inputs["labels"]).T})
        return replace(sizes, groups=sizes.groups[1::2]) if (metric.compares, classes) == ("positives", 2) else sizes

    @functools.cached_property
    def _sizes(self) -> Sizes:
        return sizes_of(self._inputs)

    @functools.cached_property
    def _members(self) -> list[Array]:
        """Each group's rows."""
        groups = self._inputs[GROUPS]
        rows = np.argsort(groups.ravel(), kind="stable") // (groups.size // len(groups))
        return np.split(rows, np.bincount(groups.ravel()).cumsum()[:-1])


def sizes_of(inputs: Inputs) -> Sizes:
    """From a split's labels, groups and units. An earlier release may have kept the losses alone."""
    rows = len(inputs["labels" if "labels" in inputs else "losses"])
    units = np.unique(inputs[UNITS], return_inverse=True)[1] if UNITS in inputs else None

    def counts(name: str) -> list[int]:
        if name not in inputs or inputs[name].dtype.kind == "f":
            return []
        # A unit counts once in each part.
        members = inputs[name].ravel() if units is None else np.unique(inputs[name].T * rows + units) // rows
        return list(np.bincount(members).tolist())

    examples = rows if units is None else int(units.max()) + 1
    return Sizes(rows=rows, examples=examples, labels=counts("labels"), groups=counts(GROUPS))


def added(folds: Sequence[Sizes]) -> Sizes:
    """Of the folds' examples together."""
    labels, groups = (
        list(map(sum, itertools.zip_longest(*(getattr(each, name) for each in folds), fillvalue=0)))
        for name in ("labels", GROUPS)
    )
    rows, examples = sum(each.rows for each in folds), sum(each.examples for each in folds)
    return Sizes(rows=rows, examples=examples, labels=labels, groups=groups)


def behind(metric: Metric, sizes: Sizes) -> float:
    """The number of examples that a metric rests on, as far as its classes and groups decide that."""
    counts = np.array([count for name in _parts(metric, sizes) for count in getattr(sizes, name) if count], float)
    if not len(counts):
        return sizes.examples
    # For a mean of the parts' results this is Satterthwaite's count: all examples if the parts are equal, and those
    # of the smallest if it is far smaller than the others.
    return float(counts.min() if metric.is_worst or metric.own else (1 / counts).sum() ** 2 / (1 / counts**3).sum())


def _parts(metric: Metric, sizes: Sizes) -> list[str]:
    """The inputs by which it divides the examples. A user's function may look at any one class or group it is given."""
    names = metric.arguments or metric.inputs if metric.own else [metric.over]
    return [name for name in ("labels", GROUPS) if name in names and getattr(sizes, name)]


def in_tail(risk: Metric, sizes: Sizes, low: float = 0.0, high: float = 1.0) -> float:
    """For CVaR the size of its tail, and for the mean all the examples. The losses lie from `low` to `high`."""
    import torch

    def raised(count: int) -> float:
        losses = np.where(np.arange(sizes.rows) < sizes.rows - count, low, high)
        return risk.compute({"losses": torch.from_numpy(losses)}).item()

    if low == high:
        return sizes.examples
    return _half_way(raised, (raised(0) + raised(sizes.rows)) / 2 - 1e-9 * (high - low), sizes)


def _half_way(raised: Callable[[int], float], middle: float, sizes: Sizes) -> float:
    """Twice the number of examples that must have the worst result to raise a metric to the middle of its range."""
    rows, examples = sizes.rows, sizes.examples
    most = min(rows, math.ceil(_LARGE_TAIL / 2 * rows / examples))
    if raised(most) < middle:
        return examples
    return min(examples, 2 * bisect.bisect_left(range(most), middle, key=raised) * examples / rows)


@functools.lru_cache(maxsize=1)
def _resamples(size: int, units: bytes | None) -> list[Array]:
    """The rows of each, in their order. NumPy promises that this generator's stream never changes."""
    of_rows = np.arange(size) if units is None else np.frombuffer(units, dtype=np.intp)
    generator, count = np.random.RandomState(0), int(of_rows.max()) + 1
    resamples = min(_MOST_RESAMPLES, max(_FEWEST_RESAMPLES, _EXAMPLES_IN_ALL // size))
    times = (np.bincount(generator.randint(count, size=count), minlength=count) for _ in range(resamples))
    return [np.arange(size).repeat(each[of_rows]) for each in times]


def _calibration_errors(resamples: list[Array], predicted: Array, labels: Array, confidence: Array) -> Iterator[float]:
    """The metric's own function passes over the examples once for each bin, as a GPU needs. This is far faster."""
    gaps = (predicted == labels) - confidence.astype(float)
    bins = np.ceil(confidence.astype(float) * CALIBRATION_BINS).astype(int)
    return (np.abs(np.bincount(bins[rows], gaps[rows])).sum() / len(rows) for rows in resamples)


def _of_mean(values: Array) -> Array:
    exact = values.astype(float)
    shares: Array = (exact - exact.mean()) / len(exact)
    return shares


def _of_auc(outputs: Array, labels: Array, num_classes: int) -> Array:
    """By DeLong et al. (1988): an AUC is the mean share of the other side that an example is ranked well against."""
    import torch

    shares = []
    for label, scores in class_scores(torch.from_numpy(outputs), num_classes).items():
        order = np.argsort(scores.numpy())
        ranked, is_positive, own = scores.numpy()[order], labels[order] == label, np.zeros(len(labels))
        if 0 < is_positive.sum() < len(labels):
            for side, sign in ((is_positive, 1), (~is_positive, -1)):
                ours, others = ranked[side], ranked[~side]
                below = others.searchsorted(ours, "left") + others.searchsorted(ours, "right")  # a tie counts half
                own[order[side]] = sign * _of_mean(below / 2 / len(others))
            shares.append(own)
    return np.asarray(np.mean(shares, axis=0))


# For the metrics that have a formula: from their inputs to each example's share of the metric's error.
_SHARES: dict[str, Callable[..., Array]] = {
    "loss": lambda losses: _of_mean(losses),
    "acc": lambda predicted, labels: _of_mean(predicted == labels),
    "auc": _of_auc,
}
