"""Checks a selection rule, from a study file or from a flag."""

import math
from dataclasses import replace
from typing import Any

from study.analysis import loss_definitions
from study.core.columns import on_splits
from study.core.errors import InputError, choices
from study.core.metrics import NORM, REGISTRY
from study.core.plan import Goal, Plan, Rule
from study.core.splits import TEST, VAL


class RuleError(InputError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def checked(rule: Rule, goal: Goal, regression: bool = False, in_file: bool = False) -> Rule:
    """The rule in its standard spelling."""
    roles = (VAL, TEST) if rule.oracle else (VAL,)
    validation = [name for name, c in goal.columns.items() if c.role in roles and c.metric.applies_to(regression)]
    metric, per, epoch = (str(word).lower() for word in (rule.metric, rule.per, rule.epoch))
    ties = {field: name.lower() for field in ("prefer", "prefer_epoch") if (name := getattr(rule, field))}
    for field, name in ({"metric": metric} | ties).items():
        valid = validation if field == "metric" else [*validation, NORM.name]
        if name not in valid:
            raise RuleError(field, _why_not(name, valid, goal, regression, roles))
    if per not in ("seed", "mean"):
        raise RuleError("per", f"per cannot be {rule.per!r}: {choices(per, ('seed', 'mean'))}")
    if epoch not in ("last", "best") and not (epoch.isdecimal() and int(epoch) <= goal.epochs):
        raise RuleError("epoch", f"epoch must be last, best, or a number from 0 to {goal.epochs}, not {rule.epoch!r}")
    if in_file and epoch.isdecimal() and not goal.evaluates(int(epoch)):
        raise RuleError("epoch", f"epoch {epoch} is not evaluated: choose a multiple of evaluate_every, or the last")
    if not (math.isfinite(rule.within) and rule.within >= 0):
        raise RuleError("within", f"within must be 0 or more, not {rule.within}: half a point of accuracy is 0.005")
    oracle = any(goal.columns[name].role == TEST for name in (metric, *ties.values()))
    return replace(
        rule, metric=metric, per=per, epoch=int(epoch) if epoch.isdecimal() else epoch, oracle=oracle, **ties
    )


def honest(rule: Rule, goal: Goal) -> Rule:
    """An oracle's rule with each test column replaced by the same metric on the validation split."""
    columns = {
        field: goal.columns[name] for field in ("metric", "prefer", "prefer_epoch") if (name := getattr(rule, field))
    }
    named: dict[str, Any] = {field: f"{VAL}_{c.metric.name}" for field, c in columns.items() if c.role == TEST}
    return replace(rule, oracle=False, **named)


def changed(plan: Plan, **given: Any) -> Rule:
    """The plan's rule, with those of its fields that are given and not None."""
    rule = replace(plan.rule, **{name: value for name, value in given.items() if value is not None})
    rule = checked(rule, plan.goal, plan.regression)
    # An earlier release may have stored a rule that does this. Its tables still open, with a note.
    if (rule.metric, rule.prefer) != (plan.rule.metric, plan.rule.prefer):
        for (_, method), problem in loss_definitions.selected_among(plan, rule).items():
            shared = "val_rmse" if plan.regression else "val_acc"
            cure = f"select on a metric that they share, such as {shared}, or give each loss a method of its own"
            raise RuleError("metric", f"in the method {method}, {problem}: {cure}")
    return rule


def _why_not(name: str, valid: list[str], goal: Goal, regression: bool, roles: tuple[str, ...]) -> str:
    built_in = {column.name: column for column in on_splits(REGISTRY.values(), goal.splits)}
    column = goal.columns.get(name) or built_in.get(name)
    if column is None:
        return f"there is no metric {name!r}: {choices(name, valid)}"
    if not column.metric.applies_to(regression):
        task = "regression" if regression else "classification"
        return f"{task} has no {column.metric.title}: {choices(name, valid)}"
    if column.role in roles:
        return f"{name} is measured on request: add 'metrics: [{column.metric.name}]' to the study file"
    oracle = ". To select on test, as some papers do, write oracle: true under select" * (column.role == TEST)
    return f"selection sees validation metrics only, not {name!r}: {choices(name, valid)}{oracle}"
