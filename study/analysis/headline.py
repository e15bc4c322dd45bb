"""Which columns a selection reports, and why any of them is empty."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from study.core.columns import HEADLINE, MetricColumn, on_splits
from study.core.errors import InputError, choices
from study.core.metrics import GRADIENT_NORM, NORM, REGISTRY
from study.core.plan import Goal, Plan, Rule, Trial
from study.core.splits import GROUPS, TEST

_MOST_NAMED = 3


def checked(name: str, goal: Goal, regression: Iterable[bool]) -> str:
    """An entry of `report.columns` in its standard spelling. `regression` has a value for each task."""
    name, kinds = name.lower(), set(regression)
    valid = [each for each, column in goal.columns.items() if any(map(column.metric.applies_to, kinds))]
    if name in valid:
        return name
    if name == GRADIENT_NORM.name:
        raise InputError(f"{name} is measured on request: add 'gradient_norm: true' to the study file")
    column = next((each for each in on_splits(REGISTRY.values(), goal.splits) if each.name == name), None)
    if column is None:
        raise InputError(f"there is no column {name!r}: {choices(name, valid)}")
    if not any(map(column.metric.applies_to, kinds)):
        task = "regression" if True in kinds else "classification"
        raise InputError(f"{task} has no {column.metric.title}: {choices(name, valid)}")
    raise InputError(f"{name} is measured on request: add 'metrics: [{column.metric.name}]' to the study file")


def counterparts(plan: Plan, rule: Rule) -> list[MetricColumn]:
    """The metric that is selected on, on the test split: for `val_x` that is `test_x`, in the tasks that have it."""
    column = plan.goal.columns[rule.metric]
    twin = TEST + str(column.split).removeprefix(str(column.role))
    splits = (twin if twin in setting.specification.data.splits else TEST for setting in plan.settings)
    return on_splits([column.metric], list(dict.fromkeys(splits)))


def shown(plan: Plan, rule: Rule) -> list[MetricColumn]:
    """The headline table's columns. A rule on another metric than the file's adds its own to `report.columns`."""
    columns = plan.goal.columns
    if plan.headline:
        added = counterparts(plan, rule) if rule.metric != plan.rule.metric else []
        return _distinct([*(columns[name] for name in plan.headline), *added])
    kinds = {setting.specification.data.regression for setting in plan.settings}
    usual = [columns[name] for name in HEADLINE if name != NORM.name]
    # A regression has no accuracy to show, so its errors and risks take that place.
    errors = on_splits([m for m in plan.goal.requested if m.only_for == "regression"], [TEST])
    errors += on_splits([m for m in plan.goal.requested if m.risk and plan.regression], [TEST])
    found = _distinct([*usual, *errors, *counterparts(plan, rule), columns[NORM.name]])
    return [column for column in found if any(map(column.metric.applies_to, kinds))]


def summarized(plan: Plan, rule: Rule) -> list[MetricColumn]:
    """The summary's columns. Programs read it, so it always begins with the same ones."""
    return _distinct([*(plan.goal.columns[name] for name in HEADLINE), *counterparts(plan, rule), *shown(plan, rule)])


def undefined(plan: Plan, rule: Rule, selected: pd.DataFrame) -> dict[tuple[str, str], str]:
    """A note for each task and method whose selected trials lack a value in the summary or on a test split."""
    reported = summarized(plan, rule)
    columns = _distinct([*reported, *(column for column in plan.goal.columns.values() if column.role == TEST)])
    trials = {trial.id: trial for trial in plan.trials}
    notes = {}
    for (task, method), rows in selected.groupby(["task", "method"], sort=False):
        trial, gaps = trials[rows["trial_id"].iloc[0]], rows[[column.name for column in columns]].isna().sum()
        found: dict[tuple[str, int], list[str]] = defaultdict(list)
        for column in (each for each in columns if gaps[each.name]):
            is_expected = column.split in (None, *plan.goal_of(trial).splits) or column in reported
            has_none = column.split is None and trial.specification.estimator is not None  # it has no weights
            if is_expected and not has_none and column.metric.applies_to(trial.specification.data.regression):
                found[_why_empty(plan, trial, column), int(gaps[column.name])].append(column.name)
        if found:
            parts = (_note(names, why, count, len(rows)) for (why, count), names in found.items())
            notes[str(task), str(method)] = "; ".join(parts)
    return notes


def _why_empty(plan: Plan, trial: Trial, column: MetricColumn) -> str:
    goal, metric = plan.goal_of(trial), column.metric
    if column.split is not None and column.split not in goal.splits:
        return "the task lacks the split"
    if column.split not in goal.grouped_splits and not metric.can_use(set(metric.inputs) - {GROUPS}):
        return "undefined on a split without groups"
    return f"undefined {metric.undefined}" if metric.undefined else "undefined or not finite"


def _note(names: Sequence[str], why: str, count: int, seeds: int) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    where = "" if count == seeds else f" on {count} of {seeds} seeds"
    return f"{', '.join(names[:_MOST_NAMED])}{more} {'is' if len(names) == 1 else 'are'} empty{where} ({why})"


def _distinct(columns: Iterable[MetricColumn]) -> list[MetricColumn]:
    return list({column.name: column for column in columns}.values())
