"""`debug`: one trial in this process, on the code as it is now."""

from __future__ import annotations

import bdb
import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from study import plugins
from study.analysis import filters, tables
from study.core import history
from study.core.errors import InputError
from study.core.plan import Goal, Plan, Resources
from study.core.records import Outcome
from study.host import environment
from study.planning.study_file import Overrides, StudyFile, as_input_error, open_study
from study.reporting.terminal import note

if TYPE_CHECKING:
    from search_spaces.loader import SearchSpace
    from study.data.examples import Examples
    from study.execution.epochs import Curve

log = logging.getLogger(__name__)


def debug(
    file: StudyFile,
    *,
    method: str | None = None,
    seed: int | None = None,
    setting: Mapping[str, Any] | None = None,
    task: str | None = None,
    set: Overrides = (),
    progress: bool = True,
) -> pd.DataFrame:
    """Trains one trial in this process, with the code as it is now, and returns its history. It stores nothing.

    `breakpoint()` works in a plugin, and a plugin's exception is raised as it is. The trial is the first that meets the
    conditions.

    Args:
        file: The path of a study file, the name of a preset, or a dict with a file's keys.
        method: By default the first method whose criterion is your own, or else the first of all.
        seed: Any seed. The default is the file's first.
        setting: Values of the method's hyperparameters, as in `{"beta": 0.5}`.
        task: The name of a task.
        set: Changes to the file, as for `run`.
        progress: Whether to print a line for each epoch on standard error.
    """
    space, _ = open_study(file, None, set)
    if seed is not None and not 0 <= seed < 2**63:
        raise InputError(f"the seed is {seed}: give a whole number from 0, below 2**63")
    is_rays = os.environ.get("PYTHONBREAKPOINT", "").startswith("ray.")  # after ray.init; it waits on a port
    try:
        with environment.changed({"PYTHONBREAKPOINT": None} if is_rays else {}):
            with as_input_error():
                plan, examples = _planned(space, task, method, seed, setting)
            return _trained(plan, examples, progress)
    except InputError as error:
        if (own := _users_exception(error)) is None:
            raise
    raise own  # outside the handler, so that our message is not chained to it


def _planned(
    space: SearchSpace, task: str | None, method: str | None, seed: int | None, setting: Mapping[str, Any] | None
) -> tuple[Plan, Examples]:
    """A plan of one trial. No step is tried, and no other method's code is run, as that may be broken too."""
    from search_spaces import schema
    from study.planning import defaults, requested
    from study.planning.binder import Binder
    from study.planning.datasets import Datasets
    from study.planning.settings import Settings

    file, points = space.file, space.points
    own = (point.method for point in points if any(map(schema.is_reference, [point.criterion, *(point.trainer or ())])))
    method = filters.closest("method", method or next(own, points[0].method), {p.method: None for p in points})
    alone = file.resources.model_copy(update={"loader_workers": 0})  # a debugger cannot stop in another process
    seeds = [file.seeds[0] if seed is None else seed]
    space = replace(space, file=file.model_copy(update={"seeds": seeds, "resources": alone}), search=None)
    binder = Binder(space.document)
    metrics = (*requested.risks(space, binder), *requested.named(space, binder))
    datasets = Datasets(space, binder, metrics)
    points = datasets.by_domain(space).points
    task = filters.closest("task", task or points[0].task, {point.task: None for point in points})
    settings = Settings(space, binder, datasets)
    bound = settings.bind([point for point in points if (point.task, point.method) == (task, method)])
    goal = Goal(
        epochs=defaults.for_the_study(space, bound, datasets.examples).file.epochs,
        requested=metrics,
        further_splits=datasets.further_splits(),
        every=file.evaluate_every,
        gradient_norm=file.gradient_norm,
    )
    resources = Resources(**file.resources.model_dump())
    plan = Plan(name=space.name, goal=goal, trials=tuple(settings.trials(bound, goal)), resources=resources)
    cure = f"For a value outside the grid, use --set methods.{method}.KEY=VALUE"
    try:
        found = filters.matching(plan, None, None, None, setting)
    except InputError as error:
        raise InputError(f"{error}. {cure}") from None
    if not found:
        raise InputError(f"no setting of {method} has all those values. {cure}")
    return replace(plan, trials=(found[0],)), datasets.examples[found[0].specification.data.key]


def _trained(plan: Plan, examples: Examples, progress: bool) -> pd.DataFrame:
    from study.checks import preflight
    from study.execution import rerun

    [trial] = plan.trials
    goal = plan.goal_of(trial)

    def show(curve: Curve) -> None:
        row = history.row_at(curve.history, curve.learner.epoch) if curve.history else {}
        values = [
            f"{name} {row[name]:.4g}" for name in ("train_loss", "val_loss", "val_acc") if row.get(name) is not None
        ]
        if progress and values:
            note(f"epoch {curve.learner.epoch}: {', '.join(values)}")
        if curve.status == "diverged":
            log.warning("The trial diverged in epoch %d: a loss or a weight is not finite.", curve.learner.epoch)

    if progress:
        values = [f"{name}={value}" for name, value in trial.setting.values.items()]
        note(", ".join([trial.setting.task, " ".join([trial.setting.method, *values]), f"seed {trial.seed}"]))
    try:
        curve = rerun.for_a_debugger(trial, goal, examples, plan.resources, show)
    except Exception as error:
        if not isinstance(error, bdb.BdbQuit) and not plugins.users_traceback(error):
            preflight.try_step(trial.specification, trial.seed, examples, goal)  # it may know what the code got wrong
        raise
    return tables.history(plan, {trial.id: Outcome(status=curve.status, history=curve.history)}, plan.trials)


def _users_exception(error: InputError) -> BaseException | None:
    """Planning turns an exception of the user's code into a short message. A debugger needs the exception itself."""
    from search_spaces import StudyFileError

    cause: BaseException | None = error
    while isinstance(cause, InputError | StudyFileError):
        cause = cause.__cause__ or cause.__context__
    return cause if cause and (plugins.users_traceback(cause) or isinstance(cause, SyntaxError)) else None
