"""The registry of metrics. The engine, the tables, selection, MLflow and the report all learn about a metric here.

A metric's function is called once for each split, with the inputs that its arguments name:

    losses        each example's loss, in float64
    outputs       the model's outputs
    labels        each example's class, or in regression its quantities
    predicted     the class with the highest output
    confidence    that class's softmax probability
    num_classes   an int

It may also name an extra that the data carries, such as `groups`. It returns a tensor of one number. It uses tensor
methods only, so that results can be read without importing torch, and it never reads a value back from the device.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from study.core.errors import NewerVersion
from study.core.specification import Component, Risk

if TYPE_CHECKING:
    from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., "Tensor"])
_CALIBRATION_BINS = 15


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A number that is measured in each evaluated epoch. It changes no training, so it is in no identity.

    Attributes:
        title: Its name inside a sentence.
        percent: Whether it is a fraction that the report shows in per cent.
        only_for: The kind of task that it is defined on, if not both.
        on_request: Whether it is measured only if the study file asks for it.
        function: Computes it from `inputs`. A risk has a criterion instead, and the engine computes the two norms.
    """

    name: str
    title: str
    better: Literal["higher", "lower"]
    inputs: tuple[str, ...] = ()
    percent: bool = False
    only_for: Literal["classification", "regression"] | None = None
    on_request: bool = True
    function: Callable[..., Tensor] | None = None
    risk: Risk | None = None

    @property
    def higher_is_better(self) -> bool:
        return self.better == "higher"

    @property
    def key(self) -> str:
        """Identifies its definition. Two study files may give one label to different risks."""
        return self.name if self.risk is None else self.risk.key

    def applies_to(self, regression: bool) -> bool:
        return self.only_for in (None, "regression" if regression else "classification")

    def compute(self, inputs: Mapping[str, Any]) -> Tensor:
        assert self.function is not None
        return self.function(*(inputs[name] for name in self.inputs))

    def to_json(self) -> dict[str, Any]:
        """A plan stores a built-in metric in the form of a risk whose key and criterion are both its name."""
        return (self.risk or Risk(key=self.name, criterion=Component(self.name))).to_json()

    @staticmethod
    def from_json(name: str, stored: Mapping[str, Any], sources: Mapping[str, str]) -> Metric:
        risk = Risk.from_json(stored, sources)
        if risk.key == risk.criterion.name and name not in REGISTRY:
            raise NewerVersion(f"a newer version of risksweep wrote this plan, with the metric {name!r}: upgrade it")
        return REGISTRY[name] if risk.key == risk.criterion.name else of_risk(name, risk)


# The metrics of a split, by name.
REGISTRY: dict[str, Metric] = {}

# The metrics of the model, which have no split.
NORM = Metric(name="norm", title="parameter norm", better="lower", on_request=False)
GRADIENT_NORM = Metric(name="grad_norm", title="gradient norm", better="lower")


def of_risk(label: str, risk: Risk) -> Metric:
    """The value of a criterion on a split's losses."""
    return Metric(name=label, title=label.replace("_", " "), better="lower", inputs=("losses",), risk=risk)


def on_request() -> dict[str, Metric]:
    """What the study file's `metrics` may name."""
    return {name: metric for name, metric in REGISTRY.items() if metric.on_request}


def register(name: str, title: str, **fields: Any) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        inputs = tuple(inspect.signature(function).parameters)
        REGISTRY[name] = Metric(name=name, title=title, inputs=inputs, function=function, **fields)
        return function

    return add


@register("loss", "loss", better="lower", on_request=False)
def _loss(losses: Tensor) -> Tensor:
    return losses.mean()


@register("acc", "accuracy", better="higher", percent=True, only_for="classification", on_request=False)
def _accuracy(predicted: Tensor, labels: Tensor) -> Tensor:
    return (predicted == labels).double().mean()


@register("balanced_acc", "balanced accuracy", better="higher", percent=True, only_for="classification")
def _balanced_accuracy(predicted: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    return accuracy_by_class(predicted, labels, num_classes)[1].nanmean()


@register("worst_class_acc", "worst-class accuracy", better="higher", percent=True, only_for="classification")
def _worst_class_accuracy(predicted: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    return accuracy_by_class(predicted, labels, num_classes)[1].nan_to_num(1.0).min()


@register("calibration_error", "calibration error", better="lower", only_for="classification")
def _calibration_error(predicted: Tensor, labels: Tensor, confidence: Tensor) -> Tensor:
    """Σ_b (n_b / n) |accuracy_b − confidence_b|, over bins of equal width."""
    confidence = confidence.double()
    gaps = (predicted == labels).double() - confidence
    bins = labels.new_ones(_CALIBRATION_BINS, 1).cumsum(0)  # 1, 2, 3, …
    # A mask and not a scatter, whose sum would depend on the order in which a GPU adds.
    members = (confidence * _CALIBRATION_BINS).ceil() == bins
    return (members * gaps).sum(1).abs().sum() / len(gaps)


def accuracy_by_class(predicted: Tensor, labels: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """Each class's number of examples, and its accuracy, which is NaN if it has none."""
    hits = (predicted == labels).double()
    zeros = hits.new_zeros(num_classes)
    counts = zeros.index_add(0, labels, hits.new_ones(len(hits)))
    return counts, zeros.index_add(0, labels, hits) / counts
