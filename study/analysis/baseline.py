"""Finds plain empirical risk minimisation among a task's settings."""

from dataclasses import replace

from study.core.plan import Plan, Setting
from study.core.specification import Component, Specification

METHOD = "mean"
TWIN = "-reference"  # ends the id of a trial that is listed a second time, as plain ERM


def has_mean_method(plan: Plan, task: str) -> bool:
    """Whether the task has the method `mean`. That may have a grid of its own, such as one of step sizes."""
    settings = [setting for setting in plan.settings if (setting.task, setting.method) == (task, METHOD)]
    return bool(settings) and all(_is_mean(setting) for setting in settings)


def plain_setting(plan: Plan, task: str) -> Setting | None:
    """The first setting that trains the mean loss, with the task's own data, model, loss and optimizer."""
    settings = [setting for setting in plan.settings if setting.task == task]
    # A plan does not store the task's own model and optimizer. A setting that changes only its criterion has them.
    unchanged = (s for s in settings if not s.specification.estimator and s.values.keys() <= _own_keys(s))
    of_task = next(map(_without_criterion, unchanged), None)
    return next((s for s in settings if _is_mean(s) and _without_criterion(s) == of_task), None)


def _own_keys(setting: Setting) -> set[str]:
    """Those of its criterion and its algorithm."""
    parts = filter(None, [setting.specification.criterion, setting.specification.algorithm])
    return {key for part in parts for key in part.parameters}


def _is_mean(setting: Setting) -> bool:
    specification = setting.specification
    is_default = specification.trainer is None and specification.parent is None
    return is_default and (setting.is_mean or specification.criterion.name == METHOD)


def _without_criterion(setting: Setting) -> Specification:
    options = replace(setting.specification.options, extras=(), uses=(), predicts=False)
    return replace(
        setting.specification,
        criterion=Component(METHOD),
        options=options,
        plugins={},
        learner=None,
        algorithm=None,
        parent=None,
    )
