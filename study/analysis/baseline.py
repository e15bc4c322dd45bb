"""Finds plain empirical risk minimisation among a task's settings."""

from dataclasses import replace

from study.core.plan import Plan, Setting
from study.core.specification import Component, Specification

METHOD = "mean"
# The parameters at which each built-in criterion is the plain mean. `Criterion.is_mean` would need torch.
MEAN_AT: dict[str, dict[str, float]] = {
    "mean": {},
    "cvar": {"beta": 0},
    "dro": {"radius": 0},
    "tilted": {"gamma": 0},
    "evar": {"beta": 0},
    "expectile": {"tau": 0.5},
    "extremile": {"r": 1},
    "focal": {"gamma": 0},
    "gce": {"q": 0},
    "human_aligned": {"b": 1},
    "inverted_cvar": {"alpha": 1},
    "logit_adjusted": {"tau": 0},
    "mean_variance": {"c": 0},
    "trimmed": {"alpha": 0},
}


def has_mean_method(plan: Plan, task: str) -> bool:
    """Whether the task has the method `mean`. That may have a grid of its own, such as one of step sizes."""
    settings = [setting for setting in plan.settings if (setting.task, setting.method) == (task, METHOD)]
    return bool(settings) and all(_is_mean(setting.specification) for setting in settings)


def plain_setting(plan: Plan, task: str) -> Setting | None:
    """The first setting that trains the mean loss, with the task's own data, model, loss and optimizer."""
    settings = [setting for setting in plan.settings if setting.task == task]
    # A plan does not store the task's own model and optimizer. A setting that changes only its criterion has them.
    unchanged = (s for s in settings if s.values.keys() <= s.specification.criterion.parameters.keys())
    of_task = next(map(_without_criterion, unchanged), None)
    return next((s for s in settings if _is_mean(s.specification) and _without_criterion(s) == of_task), None)


def _is_mean(specification: Specification) -> bool:
    criterion = specification.criterion
    is_default = specification.learner is None and specification.parent is None
    return is_default and criterion.name in MEAN_AT and MEAN_AT[criterion.name].items() <= criterion.parameters.items()


def _without_criterion(setting: Setting) -> Specification:
    options = replace(setting.specification.options, extras=())
    return replace(
        setting.specification, criterion=Component(METHOD), options=options, plugins={}, learner=None, parent=None
    )
