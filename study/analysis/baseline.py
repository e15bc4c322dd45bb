"""Finds plain empirical risk minimisation among a task's settings."""

from collections.abc import Iterator
from dataclasses import replace

from study.core.plan import Plan, Setting
from study.core.specification import Component, Specification

METHOD = "mean"
TWIN = "-reference"  # ends the id of a trial that is listed a second time, as plain ERM


def plain_method(plan: Plan, task: str) -> str | None:
    """The method `mean`, which may have a grid of step sizes, or else one such as `erm: {criterion: mean}`."""

    def settings_of(method: str) -> set[Setting]:
        return {trial.setting for trial in plan.searched.by_method.get((task, method), ())}

    if (own := settings_of(METHOD)) and all(map(_is_mean, own)):
        return METHOD
    named = (s for s in _plain_settings(plan, task) if s.specification.criterion.name == METHOD)
    return next((setting.method for setting in named if settings_of(setting.method) == {setting}), None)


def reference(plan: Plan, task: str) -> Setting | None:
    """The setting that stands for plain ERM where no method does, such as CVaR at level 0."""
    return None if plain_method(plan, task) else next(_plain_settings(plan, task), None)


def _plain_settings(plan: Plan, task: str) -> Iterator[Setting]:
    """Those that train the mean loss, with the task's own data, model, loss and optimizer."""
    settings = [setting for setting in plan.settings if setting.task == task]
    # A plan does not store the task's own model and optimizer. A setting that changes only its criterion has them.
    unchanged = (s for s in settings if not s.specification.estimator and s.values.keys() <= _own_keys(s))
    of_task = next(map(_without_criterion, unchanged), None)
    return (s for s in settings if _is_mean(s) and _without_criterion(s) == of_task)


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
