"""How a model's metric would vary on other examples: by a formula for a mean, and by the bootstrap for any other.

Examples that are kept together, such as one patient's visits, are one unit, and are drawn together.
"""

import bisect
import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.analysis.crossed import Sampling
from study.core.metrics import Metric
from study.core.splits import GROUPS, UNITS

Array = NDArray[Any]
VERSION = 1  # of the resamples. Stored samplings are found by it

# The metrics that are a mean of one number for each example.
_MEANS: dict[str, Callable[[dict[str, Any]], Array]] = {
    "loss": lambda inputs: inputs["losses"].astype(float),
    "acc": lambda inputs: (inputs["predicted"] == inputs["labels"]).astype(float),
}
# A large split gets fewer resamples, so that the time grows slowly. The test's degrees of freedom allow for that.
_MOST_RESAMPLES, _FEWEST_RESAMPLES, _EXAMPLES_IN_ALL = 200, 50, 2_000_000
_LARGE_TAIL = 200  # beyond this many examples, a tail's exact size changes nothing


class Resampled:
    """One model's results on one split: the arrays of `measuring.outputs`."""

    def __init__(self, inputs: dict[str, Any], split: str) -> None:
        self._inputs, self._split, self._size = inputs, split, len(inputs["losses"])
        self._units: Array | None = np.unique(inputs[UNITS], return_inverse=True)[1] if UNITS in inputs else None
        known = b"".join(inputs[name].tobytes() for name in ("labels", UNITS) if name in inputs)
        self._key = f"{self._size}.{hashlib.sha256(known).hexdigest()[:16]}"

    def of_mean(self, metric: Metric, group: int | None = None) -> Sampling:
        """For a metric that `is_mean`, on the whole split or within a group."""
        rows = slice(None) if group is None else self._members[group]
        values = _MEANS[metric.name]({name: self._inputs[name][rows] for name in metric.inputs})
        shares = (values - values.mean()) / len(values)
        if self._units is not None:
            shares = np.bincount(np.unique(self._units[rows], return_inverse=True)[1], shares)
        count = len(shares)
        deviations = shares * math.sqrt(count / max(1, count - 1))
        return Sampling(deviations, f"{self._key}.{len(values)}", count, count - 1, metric.percent)

    def bootstrapped(self, metrics: Sequence[Metric]) -> list[Sampling]:
        """Every model gets the same resamples. A user's metric runs here, so its code must be trusted."""
        import torch

        from study.measuring import outputs, scorer

        inputs = scorer.with_exact_losses(outputs.as_tensors({self._split: self._inputs})[self._split])
        inputs = {name: each for name, each in inputs.items() if any(name in metric.inputs for metric in metrics)}
        functions = [scorer.computable(metric) for metric in metrics]

        def measured(metric: Metric, inputs: dict[str, Any]) -> float:
            return scorer.computed(metric, inputs, self._split).item()

        def of_losses(metric: Metric, losses: Array) -> float:
            return measured(metric, {"losses": torch.from_numpy(losses)})

        def on_resample(metric: Metric, inputs: dict[str, Any]) -> float:
            try:
                return measured(metric, inputs)
            except Exception:
                if metric.own is None:
                    raise
                return math.nan  # a user's function may refuse a resample that lacks a class or a group

        values, units = [], None if self._units is None else self._units.tobytes()
        with torch.no_grad():
            for rows in map(torch.from_numpy, _resamples(self._size, units)):
                drawn = {k: v.index_select(0, rows) if isinstance(v, torch.Tensor) else v for k, v in inputs.items()}
                values.append([on_resample(metric, drawn) for metric in functions])
            by_metric = zip(functions, np.array(values).T, strict=True)
            return [self._of_resamples(metric, own, functools.partial(of_losses, metric)) for metric, own in by_metric]

    def _of_resamples(self, metric: Metric, values: Array, risk: Callable[[Array], float]) -> Sampling:
        is_defined = np.isfinite(values)
        if (count := int(is_defined.sum())) < len(values) / 2:
            return Sampling(np.zeros(len(values)), self._key, 0, 0)
        deviations = np.where(is_defined, values - values[is_defined].mean(), 0) / math.sqrt(count - 1)
        examples = self._in_tail(risk) if metric.risk else self._behind(metric)
        # What a user's metric counts is unknown, so one that looks like an accuracy is treated as one.
        is_share = self._inputs.get("predicted") is not None and bool(((values >= 0) & (values <= 1))[is_defined].all())
        is_accuracy = metric.percent or (metric.own is not None and metric.higher_is_better and is_share)
        return Sampling(deviations, self._key, examples, min(examples, count) - 1, is_accuracy)

    def _behind(self, metric: Metric) -> float:
        """The number of examples that a metric rests on."""
        over, is_worst = metric.over, metric.is_worst
        if metric.own is not None and GROUPS in metric.inputs and GROUPS in self._inputs:
            over, is_worst = GROUPS, True
        if over is None:
            return self._count_units(slice(None))
        members = self._inputs[over]
        sizes = np.array([self._count_units(members == each) for each in np.unique(members)], dtype=float)
        # For a mean of the parts' results, Satterthwaite's count: all examples if the parts are equal, and those of the
        # smallest if it is far smaller than the others.
        return float(sizes.min() if is_worst else (1 / sizes).sum() ** 2 / (1 / sizes**3).sum())

    def _in_tail(self, risk: Callable[[Array], float]) -> float:
        """Twice the number of examples that must have the greatest loss to raise a risk half of the way to it.

        For CVaR that is the size of its tail, and for the mean it is all the examples.
        """
        size, losses = self._size, self._inputs["losses"]
        low, high = float(losses.min()), float(losses.max())

        def raised(count: int) -> float:
            return risk(np.where(np.arange(size) < count, high, low))

        units, half_way = self._count_units(slice(None)), (raised(0) + raised(size)) / 2 - 1e-9 * (high - low)
        most = min(size, math.ceil(_LARGE_TAIL / 2 * size / units))
        if low == high or raised(most) < half_way:
            return units
        return min(units, 2 * bisect.bisect_left(range(most), half_way, key=raised) * units / size)

    def _count_units(self, rows: Array | slice) -> int:
        return len(self._inputs["losses"][rows] if self._units is None else np.unique(self._units[rows]))

    @functools.cached_property
    def _members(self) -> list[Array]:
        """Each group's rows."""
        groups = self._inputs[GROUPS]
        return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


def is_mean(metric: Metric) -> bool:
    return metric.key in _MEANS


@functools.lru_cache(maxsize=1)
def _resamples(size: int, units: bytes | None) -> list[Array]:
    """The rows of each, in their order. NumPy promises that this generator's stream never changes."""
    of_rows = np.arange(size) if units is None else np.frombuffer(units, dtype=np.intp)
    generator, count, rows = np.random.RandomState(0), int(of_rows.max()) + 1, np.arange(size, dtype=np.int32)
    resamples = min(_MOST_RESAMPLES, max(_FEWEST_RESAMPLES, _EXAMPLES_IN_ALL // size))
    times = (np.bincount(generator.randint(count, size=count), minlength=count) for _ in range(resamples))
    return [rows.repeat(each[of_rows]) for each in times]
