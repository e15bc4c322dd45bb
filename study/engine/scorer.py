"""From a model's outputs to its metrics on each split, on the device."""

import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.core.by_group import EXAMPLES, GroupKey, GroupValues, quantities_to_store
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY, Metric, mean_by
from study.core.plan import Goal
from study.core.plugins import resolve
from study.core.splits import GROUPS, TEST, TRAIN
from study.data.batches import Pass
from study.engine import components
from study.engine.losses import Loss
from study.engine.normalization import LabelScale

# The inputs of metrics that a classifier's outputs give.
_FROM_OUTPUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "predicted": lambda outputs: outputs.argmax(1),
    "confidence": lambda outputs: outputs.float().softmax(1).amax(1),
}


class Scorer:
    """Measures one training. `outputs` is the number of classes, or in regression of quantities.

    With a `scale`, the loss gets the model's own outputs, and metrics get them in the labels' units.
    """

    def __init__(
        self, goal: Goal, loss: Loss, outputs: int, device: torch.device, scale: LabelScale | None = None
    ) -> None:
        self._loss, self._outputs, self._scale = loss, outputs, scale
        self._columns: dict[str, list[MetricColumn]] = {split: [] for split in goal.splits}
        for column in goal.columns.values():
            if column.split is not None:
                self._columns[column.split].append(column)
        metrics = [column.metric for column in self._columns[TEST]]
        self._metrics = {metric.name: _computable(metric, device) for metric in metrics}
        self._inputs = {name for metric in metrics for name in metric.inputs}
        self._goal = goal
        self._by_group: dict[tuple[str, str], Tensor] = {}  # of the latest evaluation, by split and quantity
        self._inputs |= {GROUPS} if goal.grouped_splits else set()
        self._test: dict[str, Tensor] = {}
        self.training_losses = torch.empty(0)  # of the latest evaluation, in float64
        self._num_groups: int | None = None

    def score(self, passes: Sequence[Pass], outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """Float64 scalars by column. A metric is left out where it does not apply, or a split lacks its inputs."""
        evaluated = [self._per_example(each, found) for each, found in zip(passes, outputs, strict=True)]
        scores = {}
        for each, per_example in zip(passes, evaluated, strict=True):
            for split, rows in each.splits.items():
                if split == TEST:
                    self._test = _rows(per_example, rows)
                inputs: dict[str, Any] = _rows({k: v for k, v in per_example.items() if k in self._inputs}, rows)
                inputs |= {"losses": inputs["losses"].double(), "num_classes": self._outputs}
                if split == TRAIN:
                    self.training_losses = inputs["losses"]
                if GROUPS in each.extras:
                    inputs["num_groups"] = self._count_groups(passes)
                if split in self._goal.grouped_splits:
                    self._by_group |= {(split, name): values for name, values in _by_group(inputs).items()}
                for column in self._columns.get(split, ()):
                    metric = self._metrics[column.metric.name]
                    if metric.applies_to(each.labels.is_floating_point()) and metric.can_use(inputs):
                        scores[column.name] = _computed(metric, inputs, split).to(each.labels.device)
        return scores

    def test_results(self) -> dict[str, Tensor]:
        """The latest evaluation's results on each test example, as a finished trial stores them."""
        test = self._test
        if test["labels"].is_floating_point():
            return {"loss": test["losses"]}
        return {
            "loss": test["losses"],
            "label": test["labels"].int(),
            "predicted": test["predicted"].int(),
            "confidence": _FROM_OUTPUTS["confidence"](test["outputs"]),
        }

    def group_scores(self, epoch: int) -> dict[str, Tensor]:
        """The latest evaluation's results by group that a history stores for this epoch, as float64 scalars."""
        wanted = quantities_to_store((self._num_groups or 0) * len(self._goal.grouped_splits), epoch, self._goal.epochs)
        return {
            GroupKey(split, position, quantity).name: value
            for (split, quantity), values in self._by_group.items()
            if quantity in wanted
            for position, value in enumerate(values.unbind())
        }

    def group_values(self) -> GroupValues:
        """All of them, however many groups there are."""
        return {
            GroupKey(split, position, quantity): value if math.isfinite(value) else None
            for (split, quantity), values in self._by_group.items()
            for position, value in enumerate(values.tolist())
        }

    def _count_groups(self, passes: Sequence[Pass]) -> int:
        """Only the first call waits for the device."""
        if self._num_groups is None:
            self._num_groups = 1 + max(int(each.extras[GROUPS].max()) for each in passes if GROUPS in each.extras)
        return self._num_groups

    def _per_example(self, examples: Pass, outputs: Tensor) -> dict[str, Tensor]:
        labels = examples.labels
        found = {**examples.extras, "losses": self._loss(outputs, labels), "outputs": outputs, "labels": labels}
        if labels.is_floating_point():
            # Outputs of shape (n,) would broadcast with labels of shape (n, 1) in a user's metric.
            outputs = outputs.reshape(labels.shape) if outputs.numel() == labels.numel() else outputs
            return found | {"outputs": outputs if self._scale is None else self._scale(outputs)}
        if outputs.ndim != 2 or outputs.shape[1] < self._outputs:  # its accuracy would mean nothing
            wanted = f"({len(labels)}, {self._outputs}): a score for each class"
            raise ValueError(f"the model's outputs have shape {tuple(outputs.shape)}, and must have {wanted}")
        return found | {name: derive(outputs) for name, derive in _FROM_OUTPUTS.items() if name in self._inputs}


def _by_group(inputs: dict[str, Any]) -> dict[str, Tensor]:
    members = inputs[GROUPS], inputs["num_groups"]
    found = dict(zip((EXAMPLES, "loss"), mean_by(inputs["losses"], *members), strict=True))
    if "predicted" in inputs:
        found["acc"] = mean_by(inputs["predicted"] == inputs["labels"], *members)[1]
    return found


def _computable(metric: Metric, device: torch.device) -> Metric:
    """A risk and a user's metric get their function here, because it needs torch and may be a user's code."""
    if metric.own is not None:
        function, arguments = resolve(metric.own.function, metric.own.plugins, REGISTRY.__getitem__)
        return replace(metric, function=partial(_call_own, partial(function, **arguments)))
    if metric.risk is None:
        return metric
    criterion = components.criterion(metric.risk.criterion, metric.risk.plugins).to(device)
    return replace(metric, function=lambda losses: criterion.value(losses))


def _computed(metric: Metric, inputs: dict[str, Any], split: str) -> Tensor:
    try:
        return metric.compute(inputs).double().reshape(())
    except Exception as error:
        error.add_note(f"in the metric {metric.name} on the split {split}")
        raise


def _call_own(function: Callable[..., object], **inputs: Any) -> Tensor:
    """It gets copies on the CPU, which it may change or hand to scikit-learn."""
    result = function(**{k: v.to("cpu", copy=True) if isinstance(v, Tensor) else v for k, v in inputs.items()})
    number = np.asarray(result.detach().double().cpu() if isinstance(result, Tensor) else result)
    if number.size != 1 or number.dtype.kind not in "buif":
        given = f"{number.size} numbers" if number.dtype.kind in "buif" else reprlib.repr(result)
        raise TypeError(f"a metric must return one number, or NaN where it is undefined, and this returned {given}")
    return torch.tensor(float(number.item()), dtype=torch.float64)


def _rows(per_example: dict[str, Tensor], rows: Tensor | None) -> dict[str, Tensor]:
    return dict(per_example) if rows is None else {name: values[rows] for name, values in per_example.items()}
