"""The registry of metrics. The engine, the tables, selection, MLflow and the report all learn about a metric here.

A metric's function is called once for each split, with the inputs that its arguments name:

    losses        each example's loss, in float64
    outputs       the model's outputs
    labels        each example's class, or in regression its quantities
    predicted     the class with the highest output
    confidence    that class's softmax probability
    groups        each example's group, if the split has groups. Where they overlap, a row with each of its groups
    num_classes   an int, and so is num_groups

Under `by`, the groups are the values of one column, and `group_names` has them as text.

A built-in one returns a tensor of one number, which is NaN where it is undefined. It uses tensor methods only, so that
results can be read without importing torch, and it never reads a value back from the device.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from study.core.errors import NewerVersion
from study.core.specification import Component, Plugin, Risk, digest, plugins_from_json, plugins_to_json
from study.core.splits import GROUPS, by_column

if TYPE_CHECKING:
    from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., "Tensor"])
Direction = Literal["higher", "lower"]
INPUTS = ("outputs", "labels", "losses", "groups", "predicted", "confidence", "num_classes", "num_groups")
GROUP_NAMES = "group_names"
CALIBRATION_BINS = 15
_OF_VALUES = ("num_groups", GROUP_NAMES)
_ACCURACY: dict[str, Any] = {"better": "higher", "percent": True, "only_for": "classification"}


@dataclass(frozen=True, kw_only=True)
class OwnFunction:
    """A user's function that is measured as a metric. It can do without its `optional` inputs."""

    key: str  # a hash of the definition
    function: Component
    plugins: dict[str, Plugin]
    optional: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A number that is measured in each evaluated epoch. It changes no training, so it is in no identity.

    Attributes:
        title: Its name inside a sentence.
        percent: Whether it is a fraction that the report shows in per cent.
        only_for: The kind of task that it is defined on, if not both.
        on_request: Whether it is measured only if the study file asks for it.
        undefined: When it is NaN, in a few words.
        over: The input whose values divide the examples into parts, "labels" or "groups", if each part counts alike.
        is_worst: Whether it is the result of the worst of those parts.
        compares: For a gap between groups, whose rates it compares: "all", the "positives" or each of the "classes".
        by: The column whose `values` are its groups. A goal has those once it is `on` the data.
        arguments: Those of its function, if `by` makes them other than its `inputs`.
        function: Computes it from `inputs`. The engine supplies that of a `risk`, of a user's `own`, and of the norms.
    """

    name: str
    title: str
    better: Direction
    inputs: tuple[str, ...] = ()
    percent: bool = False
    only_for: Literal["classification", "regression"] | None = None
    on_request: bool = True
    undefined: str = ""
    over: str | None = None
    is_worst: bool = False
    compares: Literal["", "all", "positives", "classes"] = ""
    by: str = ""
    values: tuple[str, ...] = field(default=(), compare=False)
    arguments: tuple[str, ...] = ()
    built_in: str = ""  # its name in the registry, where `name` may also have a column's
    function: Callable[..., Tensor] | None = None
    risk: Risk | None = None
    own: OwnFunction | None = None

    @property
    def higher_is_better(self) -> bool:
        return self.better == "higher"

    @property
    def key(self) -> str:
        """Identifies its definition. Two study files may give one label to different risks."""
        own = definition.key if (definition := self.risk or self.own) else self.built_in or self.name
        return f"{own}.{digest(self.by, 8)}" if self.by else own

    def by_column(self, column: str) -> Metric:
        inputs = (by_column(column) if name == GROUPS else name for name in self.inputs if name not in _OF_VALUES)
        return replace(self, by=column, title=f"{self.title} by {column}", inputs=tuple(inputs), arguments=self.inputs)

    @property
    def plugins(self) -> dict[str, Plugin]:
        return definition.plugins if (definition := self.risk or self.own) else {}

    def can_use(self, inputs: Collection[str]) -> bool:
        return all(name in inputs or (self.own is not None and name in self.own.optional) for name in self.inputs)

    def applies_to(self, regression: bool) -> bool:
        return self.only_for in (None, "regression" if regression else "classification")

    def compute(self, inputs: Mapping[str, Any]) -> Tensor:
        assert self.function is not None
        if self.by:
            own = {GROUPS: inputs[by_column(self.by)], "num_groups": len(self.values), GROUP_NAMES: self.values}
            inputs = {**inputs, **own}
        return self.function(**{name: inputs[name] for name in self.arguments or self.inputs if name in inputs})

    def to_json(self) -> dict[str, Any]:
        """A plan stores a built-in metric in the form of a risk whose key and criterion are both its name."""
        by = {"by": self.by} if self.by else {}
        if (own := self.own) is not None:
            function = {"function": vars(own.function), "plugins": plugins_to_json(own.plugins)}
            return vars(own) | function | {"better": self.better, "inputs": self.arguments or self.inputs} | by
        name = self.built_in or self.name
        return (self.risk or Risk(key=name, criterion=Component(name))).to_json() | by

    @staticmethod
    def from_json(name: str, stored: Mapping[str, Any], sources: Mapping[str, str]) -> Metric:
        if "function" in stored:
            function, plugins = Component(**stored["function"]), plugins_from_json(stored["plugins"], sources)
            own = OwnFunction(key=stored["key"], function=function, plugins=plugins, optional=tuple(stored["optional"]))
            found = of_function(name, own, stored["better"], tuple(stored["inputs"]))
        elif (risk := Risk.from_json(stored, sources)).key != risk.criterion.name:
            found = of_risk(name, risk)
        elif risk.key in REGISTRY:
            found = replace(REGISTRY[risk.key], name=name)
        else:
            raise NewerVersion(f"a newer version of risksweep wrote this plan, with the metric {name!r}: upgrade it")
        return found.by_column(stored["by"]) if "by" in stored else found


# The metrics of a split, by name.
REGISTRY: dict[str, Metric] = {}

# The metrics of the model, which have no split.
NORM = Metric(name="norm", title="parameter norm", better="lower", on_request=False)
GRADIENT_NORM = Metric(name="grad_norm", title="gradient norm", better="lower")
OBJECTIVE = Metric(name="train_objective", title="training objective", better="lower")  # of a convex problem
OF_TRAINING = (GRADIENT_NORM.name, OBJECTIVE.name)  # which stored weights and outputs do not give


def of_risk(label: str, risk: Risk) -> Metric:
    """The value of a criterion on a split's losses."""
    return Metric(name=label, title=label.replace("_", " "), better="lower", inputs=("losses",), risk=risk)


def of_function(name: str, own: OwnFunction, better: Direction, inputs: tuple[str, ...]) -> Metric:
    return Metric(name=name, title=name.replace("_", " "), better=better, inputs=inputs, own=own)


def on_request() -> dict[str, Metric]:
    """What the study file's `metrics` may name."""
    return {name: metric for name, metric in REGISTRY.items() if metric.on_request}


def register(name: str, title: str, **fields: Any) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        inputs = tuple(inspect.signature(function).parameters)
        REGISTRY[name] = Metric(name=name, built_in=name, title=title, inputs=inputs, function=function, **fields)
        return function

    return add


@register("loss", "loss", better="lower", on_request=False)
def _loss(losses: Tensor) -> Tensor:
    return losses.mean()


@register("acc", "accuracy", on_request=False, **_ACCURACY)
def _accuracy(predicted: Tensor, labels: Tensor) -> Tensor:
    return (predicted == labels).double().mean()


@register("balanced_acc", "balanced accuracy", over="labels", **_ACCURACY)
def _balanced_accuracy(predicted: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    return accuracy_by_class(predicted, labels, num_classes)[1].nanmean()


@register("worst_class_acc", "worst-class accuracy", over="labels", is_worst=True, **_ACCURACY)
def _worst_class_accuracy(predicted: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    return accuracy_by_class(predicted, labels, num_classes)[1].nan_to_num(1.0).min()


@register("calibration_error", "calibration error", better="lower", only_for="classification")
def _calibration_error(predicted: Tensor, labels: Tensor, confidence: Tensor) -> Tensor:
    """Σ_b (n_b / n) |accuracy_b − confidence_b|, over bins of equal width."""
    confidence = confidence.double()
    gaps = (predicted == labels).double() - confidence
    bins = labels.new_ones(CALIBRATION_BINS, 1).cumsum(0)  # 1, 2, 3, …
    # A mask and not a scatter, whose sum would depend on the order in which a GPU adds.
    members = (confidence * CALIBRATION_BINS).ceil() == bins
    return (members * gaps).sum(1).abs().sum() / len(gaps)


@register(
    "auc", "AUC", better="higher", only_for="classification", over="labels", undefined="on a split with only one class"
)
def _auc(outputs: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """The area under the ROC curve of each class against the rest, averaged over the classes. A tie counts half."""
    areas = outputs.double().new_full((num_classes,), math.nan)
    for label, scores in class_scores(outputs, num_classes).items():
        ranked, order = scores.sort()
        is_positive = (labels[order] == label).double()
        positives, negatives = is_positive.sum(), len(labels) - is_positive.sum()
        rank_sum = (_mean_ranks(ranked) * is_positive).sum()
        areas[label] = (rank_sum - positives * (positives + 1) / 2) / (positives * negatives)
    return areas.nanmean()


@register(
    "f1",
    "F1",
    better="higher",
    only_for="classification",
    over="labels",
    undefined="if the second class is neither there nor predicted",
)
def _f1(predicted: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """Of the second class if there are two, and else the mean over the classes that occur or are predicted."""
    members = labels.new_ones(num_classes, 1).cumsum(0) - 1
    is_true, is_predicted = labels == members, predicted == members
    scores = 2 * (is_true & is_predicted).sum(1).double() / (is_true.sum(1) + is_predicted.sum(1))
    return scores[1] if num_classes == 2 else scores.nanmean()


@register("worst_group_acc", "worst-group accuracy", over="groups", is_worst=True, **_ACCURACY)
def _worst_group_accuracy(predicted: Tensor, labels: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    return mean_by(predicted == labels, groups, num_groups)[1].nan_to_num(1.0).min()


@register("group_balanced_acc", "group-balanced accuracy", over="groups", **_ACCURACY)
def _group_balanced_accuracy(predicted: Tensor, labels: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    return mean_by(predicted == labels, groups, num_groups)[1].nanmean()


_BY_GROUP: dict[str, Any] = {
    "better": "higher",
    "only_for": "classification",
    "over": "groups",
    "undefined": "if no group has two classes",
}


@register("worst_group_auc", "worst-group AUC", is_worst=True, **_BY_GROUP)
def _worst_group_auc(outputs: Tensor, labels: Tensor, groups: Tensor, num_classes: int, num_groups: int) -> Tensor:
    areas = _auc_by_group(outputs, labels, groups, num_classes, num_groups)
    return areas.nan_to_num(1.0).min().masked_fill(areas.isnan().all(), math.nan)


@register("group_balanced_auc", "group-balanced AUC", **_BY_GROUP)
def _group_balanced_auc(outputs: Tensor, labels: Tensor, groups: Tensor, num_classes: int, num_groups: int) -> Tensor:
    return _auc_by_group(outputs, labels, groups, num_classes, num_groups).nanmean()


@register("worst_group_loss", "worst-group loss", better="lower", over="groups", is_worst=True)
def _worst_group_loss(losses: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    counts, means = mean_by(losses, groups, num_groups)
    return means.masked_fill(counts == 0, -math.inf).max()


_GAP: dict[str, Any] = {
    "better": "lower",
    "percent": True,
    "only_for": "classification",
    "over": "groups",
    "is_worst": True,
    "undefined": "with fewer than two groups to compare",
}


@register("demographic_parity", "demographic parity gap", compares="all", **_GAP)
def _demographic_parity(predicted: Tensor, groups: Tensor, num_classes: int, num_groups: int) -> Tensor:
    """The largest difference between two groups in how often a class is predicted."""
    everyone = predicted >= 0
    return _largest_gap([(predicted == label, everyone) for label in _positive(num_classes)], groups, num_groups)


@register("equal_opportunity", "equal opportunity gap", compares="positives", **_GAP)
def _equal_opportunity(predicted: Tensor, labels: Tensor, groups: Tensor, num_classes: int, num_groups: int) -> Tensor:
    """The largest difference between two groups' true positive rates."""
    return _largest_gap([(predicted == label, labels == label) for label in _positive(num_classes)], groups, num_groups)


@register("equalized_odds", "equalized odds gap", compares="classes", **_GAP)
def _equalized_odds(predicted: Tensor, labels: Tensor, groups: Tensor, num_classes: int, num_groups: int) -> Tensor:
    """The largest difference between two groups' true positive rates, or between their false positive rates."""
    rates = [(predicted == c, among) for c in _positive(num_classes) for among in (labels == c, labels != c)]
    return _largest_gap(rates, groups, num_groups)


# With several quantities, each of these three is the mean of the quantities' own values.
@register("rmse", "RMSE", better="lower", only_for="regression")
def _rmse(outputs: Tensor, labels: Tensor) -> Tensor:
    return _errors(outputs, labels).square().mean(0).sqrt().mean()


@register("mae", "mean absolute error", better="lower", only_for="regression")
def _mae(outputs: Tensor, labels: Tensor) -> Tensor:
    return _errors(outputs, labels).abs().mean()


@register("r2", "R²", better="higher", only_for="regression", undefined="on a split whose labels are all equal")
def _r2(outputs: Tensor, labels: Tensor) -> Tensor:
    spread = (labels - labels.double().mean(0)).square().mean(0).masked_fill(labels.amin(0) == labels.amax(0), math.nan)
    return (1 - _errors(outputs, labels).square().mean(0) / spread).mean()


def class_scores(outputs: Tensor, num_classes: int) -> dict[int, Tensor]:
    """By class, what ranks its examples against the rest."""
    logits = outputs.double()
    if logits.shape[1] == 2:  # the two areas are equal. Log-odds keep apart the examples whose probability rounds to 1
        return {1: logits[:, 1] - logits[:, 0]} if num_classes > 1 else {}
    return dict(enumerate(as_logits(logits).log_softmax(1).T[:num_classes]))


def as_logits(outputs: Tensor) -> Tensor:
    """A classifier's outputs, or their logarithms if the model gives probabilities itself."""
    are_probabilities = (outputs >= 0).all() & ((outputs.sum(1) - 1).abs() < 1e-4).all()
    return outputs.log().where(are_probabilities, outputs)


def accuracy_by_class(predicted: Tensor, labels: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """Each class's number of examples, and its accuracy, which is NaN if it has none."""
    return mean_by(predicted == labels, labels, num_classes)


def mean_by(values: Tensor, members: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each class or group, its number of examples and the mean of their values, which is NaN if it has none."""
    values = values.double()
    if members.ndim > 1:  # an example counts in each of its groups
        values, members = values.unsqueeze(1).expand(members.shape).flatten(), members.flatten()
    zeros = values.new_zeros(count)
    counts = zeros.index_add(0, members, values.new_ones(len(values)))
    return counts, zeros.index_add(0, members, values) / counts


def _positive(num_classes: int) -> range:
    """The second of two classes, or else each class against the rest."""
    return range(1 if num_classes == 2 else 0, num_classes)


def _largest_gap(rates: list[tuple[Tensor, Tensor]], groups: Tensor, num_groups: int) -> Tensor:
    """A rate is the share of hits among some examples, as two masks. A group without such examples has none."""
    largest = groups.new_full((), -1).double()
    for is_hit, among in rates:
        own = mean_by(is_hit & among, groups, num_groups)[1] / mean_by(among, groups, num_groups)[1]
        gap = own.nan_to_num(0.0).max() - own.nan_to_num(1.0).min()
        largest = largest.maximum(gap.masked_fill((~own.isnan()).sum() < 2, -1.0))
    return largest.masked_fill(largest < 0, math.nan)


def _auc_by_group(outputs: Tensor, labels: Tensor, groups: Tensor, num_classes: int, num_groups: int) -> Tensor:
    """NaN for a group with one class. A positive example wins over the negative ones of its group that rank lower."""
    numbers = labels.new_ones(num_groups, 1, 1).cumsum(0) - 1
    members = (groups.reshape(len(labels), -1) == numbers).any(2)
    areas = outputs.double().new_full((num_classes, num_groups), math.nan)
    for label, scores in class_scores(outputs, num_classes).items():
        ranked, order = scores.sort()
        first, last = (ends.long() - 1 for ends in _tied_ranks(ranked))
        positive, negative = (members[:, order] & (side[order]) for side in (labels == label, labels != label))
        so_far = negative.cumsum(1)
        beaten = so_far[:, last] + so_far[:, first] - negative[:, first].long()  # twice, so that a tie counts half
        areas[label] = (positive * beaten).sum(1).double() / (2 * positive.sum(1) * negative.sum(1))
    return areas.nanmean(0)


def _mean_ranks(ranked: Tensor) -> Tensor:
    """The ranks of sorted values, from 1. Equal values share the mean of theirs."""
    first, last = _tied_ranks(ranked)
    return (first + last) / 2


def _tied_ranks(ranked: Tensor) -> tuple[Tensor, Tensor]:
    """For each of some sorted values, the first and the last rank of the values that equal it."""
    ranks = ranked.new_ones(len(ranked)).cumsum(0)
    starts, ends = ranked != ranked.roll(1), ranked != ranked.roll(-1)
    first = ranks.where(starts, 1).cummax(0).values
    last = ranks.where(ends, len(ranked)).flip(0).cummin(0).values.flip(0)
    return first, last


def _errors(outputs: Tensor, labels: Tensor) -> Tensor:
    return outputs.double().reshape(labels.shape) - labels
