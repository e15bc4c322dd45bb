"""Checks that a method's settings can be compared with each other, and that their batches suit their criteria."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from criteria.families.threshold import ThresholdCriterion
from search_spaces.document import Document
from study.analysis import loss_definitions
from study.core.plan import Plan, Setting, Trial
from study.core.specification import Specification
from study.core.splits import TRAIN, VAL
from study.data.conditions import Conditions
from study.data.examples import Examples
from study.learners import components
from study.planning.defaults import as_lines

_TOO_FEW, _ENOUGH = 4, 10  # examples in a batch's tail
_MOST_METHODS = 6  # that a refusal writes out
log = logging.getLogger(__name__)


def check(plan: Plan, examples: Mapping[str, Examples], document: Document) -> None:
    _require_one_loss(plan, document)
    _warn_of_thin_tails(plan, examples, document)


def _require_one_loss(plan: Plan, document: Document) -> None:
    for (task, method), problem in loss_definitions.selected_among(plan, plan.rule).items():
        select = {k: v for k, v in document.data.get("select", {}).items() if k != "prefer"}
        shared: dict[str, Any] = {"select": select | {"metric": "val_rmse" if plan.regression else "val_acc"}}
        if plan.regression and "val_rmse" not in plan.goal.columns:
            shared["metrics"] = [*document.data.get("metrics", ()), "rmse"]
        lines = [f"{problem}. Select on a metric that they share:", *(f"    {line}" for line in as_lines(shared))]
        if methods := _one_method_each(plan, task, method, document):
            lines += [f"or put a method for each loss in the place of {method}:", *(f"    {m}" for m in methods)]
        raise document.error(("methods", method), "\n".join(lines))


def _one_method_each(plan: Plan, task: str, method: str, document: Document) -> list[str]:
    """The methods as lines of the study file, or none if they would be too many."""
    names, by_loss = loss_definitions.by_trial(plan, VAL), defaultdict[str, list[Setting]](list)
    for trial in plan.trials:
        if (trial.setting.task, trial.setting.method) == (task, method):
            by_loss[names[trial.id]].append(trial.setting)
    if not 1 < len(by_loss) <= _MOST_METHODS:
        return []
    written = {"criterion": method} | (document.data.get("methods", {}).get(method) or {})
    lines = []
    for number, (first, *others) in enumerate(by_loss.values(), 1):
        fixed = {k: v for k, v in first.values.items() if all(each.values[k] == v for each in others)}
        keys = {k: [v] if isinstance(v, list) else v for k, v in fixed.items() if not _is_fixed(written.get(k, []))}
        lines.append(f"{method}_{number}:{as_lines({'_': written | keys})[0].removeprefix('_:')}")
    return lines


def _is_fixed(written: Any) -> bool:
    return not isinstance(written, list | dict)


def _warn_of_thin_tails(plan: Plan, examples: Mapping[str, Examples], document: Document) -> None:
    """A threshold that is solved on a batch sees nothing beyond the batch's worst example."""
    thin: dict[str, list[tuple[float, Trial]]] = defaultdict(list)
    for trial in {trial.setting: trial for trial in plan.trials}.values():
        size = trial.specification.batch_size
        if isinstance(size, int) and size < _training_rows(trial, examples):
            tail = _tail(trial.specification)
            if round(size * tail, 6) < _TOO_FEW:
                thin[trial.setting.method].append((tail, trial))
    for method, found in thin.items():
        tail, trial = min(found, key=lambda each: each[0])
        needed = _ENOUGH / max(tail, 1e-12)
        cure = math.ceil(round(needed, 6)) if needed < _training_rows(trial, examples) else "full"
        problem = (
            f"{_described(trial.setting)}a batch of {trial.specification.batch_size} has about "
            f"{int(trial.specification.batch_size) * tail:.2g} examples in the tail. That is too few to estimate this "
            f"risk, so a milder one is trained. Give the method 'batch_size: {cure}'"
        )
        log.warning("%s", document.describe(("methods", method), problem))


def _described(setting: Setting) -> str:
    parameters = setting.specification.criterion.parameters
    values = [f"{name} = {value}" for name, value in setting.values.items() if name in parameters]
    return f"with {', '.join(values)}, " if values else ""


def _tail(specification: Specification) -> float:
    """The share of a batch that its criterion trains on, if that is built in and solves for a threshold."""
    if specification.criterion.name in specification.plugins or not specification.options.is_of_losses_alone:
        return math.inf
    parts: Sequence[Any] = list(components.criterion(specification.criterion, specification.plugins).modules())
    solved = (each for each in parts if isinstance(each, ThresholdCriterion) and each.threshold == "exact")
    return min((each.tail for each in solved if not each.is_mean), default=math.inf)


def _training_rows(trial: Trial, examples: Mapping[str, Examples]) -> int:
    data = trial.specification.data
    rows: int = data.treatment.get("subset", len(examples[data.key].splits[TRAIN]))
    return rows if VAL in data.splits else Conditions(**data.treatment).to_train(rows)
