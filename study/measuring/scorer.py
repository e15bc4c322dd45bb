"""From outputs to results on each example, and from those to metrics. Either may be just computed, or stored."""

import math
import reprlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import criteria
from study.core.by_group import EXAMPLES, GroupKey, GroupValues, quantities_to_store
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY, Metric, as_logits, mean_by
from study.core.plan import Goal
from study.core.splits import GROUPS
from study.data.batches import Pass
from study.plugins import resolve

CPU = torch.device("cpu")
# One split's inputs to its metrics, under the names in `core/metrics.py`, with its rows and any units.
Inputs = dict[str, Any]

_FROM_OUTPUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "predicted": lambda outputs: outputs.argmax(1),
    "confidence": lambda outputs: as_logits(outputs.float()).softmax(1).amax(1),
}


class ByExample:
    """For one training. `classes` is their number, or in regression that of the quantities.

    With a `scale`, the loss gets the model's own outputs, and metrics get them in the labels' units.
    """

    def __init__(
        self, loss: Callable[[Tensor, Tensor], Tensor], classes: int, scale: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        self._loss, self._classes, self._scale = loss, classes, scale
        self._num_groups: int | None = None

    def results(
        self, passes: Sequence[Pass], outputs: Sequence[Tensor], wanted: Container[str] | None = None
    ) -> dict[str, Inputs]:
        """By split. Only the `wanted` inputs are computed, if any are named."""
        found = [self._of_pass(each, own, wanted) for each, own in zip(passes, outputs, strict=True)]
        return self._by_split(passes, found, wanted)

    def labelling(self, passes: Sequence[Pass]) -> dict[str, Inputs]:
        """By split, what is known without a model: labels, rows, groups and units."""
        return self._by_split(passes, [{**each.extras, "labels": each.labels} for each in passes], None)

    def _of_pass(self, examples: Pass, outputs: Tensor, wanted: Container[str] | None) -> dict[str, Tensor]:
        labels = examples.labels
        found = {**examples.extras, "losses": self._loss(outputs, labels), "outputs": outputs, "labels": labels}
        if labels.is_floating_point():
            # Outputs of shape (n,) would broadcast with labels of shape (n, 1) in a user's metric.
            outputs = outputs.reshape(labels.shape) if outputs.numel() == labels.numel() else outputs
            return found | {"outputs": outputs if self._scale is None else self._scale(outputs)}
        if outputs.ndim != 2 or outputs.shape[1] < self._classes:  # its accuracy would mean nothing
            shape = f"({len(labels)}, {self._classes}): a score for each class"
            raise ValueError(f"the model's outputs have shape {tuple(outputs.shape)}, and must have {shape}")
        return found | {name: of(outputs) for name, of in _FROM_OUTPUTS.items() if wanted is None or name in wanted}

    def _by_split(
        self, passes: Sequence[Pass], found: Sequence[dict[str, Tensor]], wanted: Container[str] | None
    ) -> dict[str, Inputs]:
        by_split: dict[str, Inputs] = {}
        for each, tensors in zip(passes, found, strict=True):
            counts = {"num_classes": self._classes}
            counts |= {"num_groups": self._count_groups(passes)} if GROUPS in each.extras else {}
            needed = {name: values for name, values in tensors.items() if wanted is None or name in wanted}
            for split, rows in each.splits.items():
                own = needed if rows is None else {name: values[rows] for name, values in needed.items()}
                by_split[split] = {**own, **counts}
        return by_split

    def _count_groups(self, passes: Sequence[Pass]) -> int:
        """Only the first call waits for the device."""
        if self._num_groups is None:
            self._num_groups = 1 + max(int(each.extras[GROUPS].max()) for each in passes if GROUPS in each.extras)
        return self._num_groups


class Scorer:
    """Measures columns on a device, and never waits for it. `inputs` names what they need of each example."""

    def __init__(self, columns: Iterable[MetricColumn], device: torch.device = CPU) -> None:
        self._columns = [column for column in columns if column.split is not None]
        metrics = {column.metric.name: column.metric for column in self._columns}
        self._metrics = {name: computable(metric, device) for name, metric in metrics.items()}
        self.inputs = {"losses", "labels", GROUPS, *(name for metric in metrics.values() for name in metric.inputs)}

    def score(self, by_split: Mapping[str, Inputs]) -> dict[str, Tensor]:
        """Float64 scalars by column. A metric is left out where it does not apply, or a split lacks its inputs."""
        scores = {}
        for split, results in by_split.items():
            inputs, labels = with_exact_losses(results), results["labels"]
            for column in (each for each in self._columns if each.split == split):
                metric = self._metrics[column.metric.name]
                if metric.applies_to(labels.is_floating_point()) and metric.can_use(inputs):
                    scores[column.name] = computed(metric, inputs, split).to(labels.device)
        return scores


def group_scores(by_split: Mapping[str, Inputs], goal: Goal, epoch: int) -> dict[str, Tensor]:
    """The results by group that a history stores for this epoch, as float64 scalars."""
    groups = max((inputs.get("num_groups", 0) for inputs in by_split.values()), default=0)
    wanted = quantities_to_store(groups * len(goal.grouped_splits), epoch, goal.epochs)
    return {
        GroupKey(split, position, quantity).name: value
        for split in (each for each in goal.grouped_splits if each in by_split and wanted)
        for quantity, values in _by_group(by_split[split]).items()
        if quantity in wanted
        for position, value in enumerate(values.unbind())
    }


def group_values(by_split: Mapping[str, Inputs]) -> GroupValues:
    """All of them, however many groups there are."""
    return {
        GroupKey(split, position, quantity): finite(value)
        for split, inputs in by_split.items()
        if GROUPS in inputs
        for quantity, values in _by_group(inputs).items()
        for position, value in enumerate(values.tolist())
    }


def finite(value: float) -> float | None:
    """A history has None for what is undefined."""
    return value if math.isfinite(value) else None


def with_exact_losses(inputs: Inputs) -> Inputs:
    return inputs | {"losses": inputs["losses"].double()}


def computable(metric: Metric, device: torch.device = CPU) -> Metric:
    """A risk and a user's metric get their function here, because it needs torch and may be a user's code."""
    if metric.own is not None:
        function, arguments = resolve(metric.own.function, metric.own.plugins, REGISTRY.__getitem__)
        return replace(metric, function=partial(_call_own, partial(function, **arguments)))
    if metric.risk is None:
        return metric
    build, arguments = resolve(metric.risk.criterion, metric.risk.plugins, criteria.lookup)
    criterion = build(**arguments).to(device)
    return replace(metric, function=lambda losses: criterion.value(losses))


def computed(metric: Metric, inputs: Inputs, split: str) -> Tensor:
    """`metric` must be `computable`."""
    try:
        return metric.compute(inputs).double().reshape(())
    except Exception as error:
        error.add_note(f"in the metric {metric.name} on the split {split}")
        raise


def _by_group(inputs: Inputs) -> dict[str, Tensor]:
    members = inputs[GROUPS], inputs["num_groups"]
    found = dict(zip((EXAMPLES, "loss"), mean_by(inputs["losses"], *members), strict=True))
    if "predicted" in inputs:
        found["acc"] = mean_by(inputs["predicted"] == inputs["labels"], *members)[1]
    return found


def _call_own(function: Callable[..., object], **inputs: Any) -> Tensor:
    """It gets copies on the CPU, which it may change or hand to scikit-learn."""
    result = function(**{k: v.to("cpu", copy=True) if isinstance(v, Tensor) else v for k, v in inputs.items()})
    number = np.asarray(result.detach().double().cpu() if isinstance(result, Tensor) else result)
    if number.size != 1 or number.dtype.kind not in "buif":
        given = f"{number.size} numbers" if number.dtype.kind in "buif" else reprlib.repr(result)
        raise TypeError(f"a metric must return one number, or NaN where it is undefined, and this returned {given}")
    return torch.tensor(float(number.item()), dtype=torch.float64)
