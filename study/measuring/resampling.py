"""How a model's metric would vary on other examples: by a formula where there is one, and else by the bootstrap.

Examples that are kept together, such as one patient's visits, are one unit, and are drawn together.
"""

import bisect
import functools
import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.analysis.crossed import Sampling
from study.core.metrics import CALIBRATION_BINS, Metric, class_scores
from study.core.splits import GROUPS, UNITS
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
        examples = self._behind(metric) if group is None else len(shares)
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
        examples = self._in_tail(metric) if metric.risk else self._behind(metric)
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

    def _behind(self, metric: Metric) -> float:
        """The number of examples that a metric rests on."""
        over, is_worst = metric.over, metric.is_worst
        if metric.own is not None and GROUPS in metric.inputs and GROUPS in self._inputs:
            over, is_worst = GROUPS, True
        if over is None:
            return self._count
        members = self._inputs[over]
        if self._units is not None:  # a unit counts once in each part
            members = np.unique(members * self._size + self._units) // self._size
        sizes = np.unique(members, return_counts=True)[1].astype(float)
        # For a mean of the parts' results this is Satterthwaite's count: all examples if the parts are equal, and those
        # of the smallest if it is far smaller than the others.
        return float(sizes.min() if is_worst else (1 / sizes).sum() ** 2 / (1 / sizes**3).sum())

    def _in_tail(self, risk: Metric) -> float:
        """Twice the number of examples that must have the greatest loss to raise a risk half of the way to it.

        For CVaR that is the size of its tail, and for the mean it is all the examples.
        """
        size, units, losses = self._size, self._count, self._inputs["losses"]
        low, high = float(losses.min()), float(losses.max())

        def raised(count: int) -> float:
            return self._value(risk, {"losses": np.where(np.arange(size) < size - count, low, high)})

        half_way = (raised(0) + raised(size)) / 2 - 1e-9 * (high - low)
        most = min(size, math.ceil(_LARGE_TAIL / 2 * size / units))
        if low == high or raised(most) < half_way:
            return units
        return min(units, 2 * bisect.bisect_left(range(most), half_way, key=raised) * units / size)

    @property
    def _count(self) -> int:
        return self._size if self._units is None else int(self._units.max()) + 1

    @functools.cached_property
    def _members(self) -> list[Array]:
        """Each group's rows."""
        groups = self._inputs[GROUPS]
        return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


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
