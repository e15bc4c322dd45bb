"""From results on each example to metrics. It makes no difference whether they were just computed, or stored."""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import criteria
from study.core.by_group import EXAMPLES, GroupKey, GroupValues, quantities_to_store
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY, Metric, mean_by
from study.core.plan import Goal
from study.core.splits import GROUPS
from study.measuring.by_example import Inputs
from study.plugins import resolve

CPU = torch.device("cpu")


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
