"""Makes the plan of a study file. All bad input is refused here, before anything is stored or started."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from search_spaces import StudyFileError
from search_spaces.document import Document, Key
from search_spaces.expansion import Point
from search_spaces.loader import SearchSpace
from search_spaces.parser import parse
from study.analysis import headline
from study.analysis.rules import RuleError, checked
from study.checks import preflight
from study.core.errors import InputError, choices
from study.core.metrics import INPUTS, Metric
from study.core.plan import Goal, Plan, Resources, Rule, Trial
from study.core.specification import Plugin
from study.core.splits import GROUPS, TEST, VAL, is_further
from study.data import built_in
from study.planning import changed_defaults, defaults, requested, setting_checks, split_checks, trainers
from study.planning.binder import Binder
from study.planning.code.seen import SeenFiles
from study.planning.datasets import Datasets
from study.planning.planned import Planned
from study.planning.settings import Parts, Settings
from study.planning.stages import Stages
from study.planning.study_file import as_input_error
from study.redaction import redacted_file
from study.store.store import Store

_ONLY_MEASURED = ("metrics", "risks", "select", "report", "checkpoint", "resources")
log = logging.getLogger(__name__)


@as_input_error()
def prepare(space: SearchSpace, store: Store | None = None, seen: SeenFiles | None = None) -> Planned:
    """Binds the names, reads the data, gives each trial its identity, and tries a step of each method."""
    file, document = space.file, space.document
    seen = seen or SeenFiles()
    binder = Binder(document, store, seen)
    # Names first, so that a misspelling is reported without waiting for a download.
    metrics = (*requested.risks(space, binder), *requested.named(space, binder))
    datasets = Datasets(space, binder, metrics)
    settings = Settings(space, binder, datasets)
    stages, named = _named(space, settings, store)
    _rule(space, Goal(epochs=file.epochs, requested=metrics, every=file.evaluate_every), before_the_data=True)
    plugins = (plugin for _, parts in named for part in parts.values() for plugin in part.plugins.values())
    try:
        if (divided := datasets.by_domain(space)) is not space:
            space, (stages, named) = divided, _named(divided, settings, store)
        bound = settings.read(named)
    except (InputError, StudyFileError):
        if (found := _stand_in(space, store, plugins)) is None:
            raise
        return _without_data(space, *found, metrics)
    space = defaults.for_the_study(space, bound, datasets.examples)
    file = space.file
    if file.resources.loader_workers and not any(each.stream for each in datasets.examples.values()):
        problem = "no data streams on this machine, so these CPUs will be idle: remove it"
        log.warning("%s", document.describe(("resources", "loader_workers"), problem))
    if stages:
        stages.check()
    goal = Goal(
        epochs=file.epochs,
        requested=metrics,
        further_splits=datasets.further_splits(),
        every=file.evaluate_every,
        gradient_norm=file.gradient_norm,
        objective=any(each.point.trainer == ("algorithm", "exact") for each in bound),
    )
    asked = _asked(space, goal)
    trials: list[Trial] = []
    costs = {}
    for labels, of_method in itertools.groupby(bound, lambda each: (each.point.task, each.point.method)):
        trials += (made := settings.trials(list(of_method), goal))
        costs[labels] = _try([each for each in made if each.replicate == made[0].replicate], goal, datasets, document)
    _check_metrics(trials, datasets, goal, asked["rule"], document)
    if seen.found_more(trials, goal, datasets.examples):  # they count in the identities
        return prepare(space, store, seen)
    plan = Plan(goal=goal, trials=tuple(trials), **asked)
    plan = stages.start(plan, bound) if stages else settings.with_data(plan)
    setting_checks.check(plan, datasets.examples, document)
    split_checks.describe(plan, datasets.examples)
    return Planned(
        plan=plan,
        examples=datasets.examples,
        costs=costs,
        recipes=settings.recipes,
        folder=document.folder,
        has_tasks=bool(file.tasks),
        changed_defaults=changed_defaults.reasons(plan, store, space, bound),
        stages=stages,
    )


def _named(
    space: SearchSpace, settings: Settings, store: Store | None
) -> tuple[Stages | None, list[tuple[Point, Parts]]]:
    stages = Stages(space.search, settings, store) if space.search else None
    return stages, settings.named(
        stages.written.first_points() if stages and stages.written.keys.draws else space.points
    )


@as_input_error()
def check_names(space: SearchSpace) -> None:
    """Checks the criteria and the metrics alone, for a study whose data may be on a cluster."""
    binder = Binder(space.document)
    for point in space.points:
        if not (point.trainer and point.trainer[0] == "estimator"):  # whose library may be on the cluster alone
            trainers.bound(point, binder, space.document)
    requested.named(space, binder)


def _without_data(space: SearchSpace, stored: Plan, path: str, metrics: tuple[Metric, ...]) -> Planned:
    # The defaults of the rule depend on the data.
    select = space.file.select.model_copy(update=vars(stored.rule) | space.file.select.model_dump(exclude_unset=True))
    space = replace(space, file=space.file.model_copy(update={"select": select}))
    goal = replace(stored.goal, requested=metrics)
    plan = replace(stored, goal=goal, **_asked(space, goal))
    if plan.search and (plan.unplanned or plan.rule != stored.rule):
        raise InputError(f"{path} does not exist, and the search needs it to go on, or to follow another rule")
    log.info("%s does not exist, so the study goes by what it stored of that data.", path)
    return Planned(plan=plan, examples={}, costs={}, folder=space.document.folder, missing_data=path)


def _asked(space: SearchSpace, goal: Goal) -> dict[str, Any]:
    """The fields of a plan that change no training."""
    file, methods = space.file, dict.fromkeys(point.method for point in space.points)
    rule, baseline = _rule(space, goal), file.report.baseline
    if baseline is not None and baseline not in methods:
        raise space.document.error(
            ("report", "baseline"), f"there is no method {baseline!r}: {choices(baseline, methods)}"
        )
    shown = [_column(space, goal, name, ("columns", place)) for place, name in enumerate(file.report.columns or ())]
    margins = file.report.equivalent_within.items()
    return {
        "name": space.name,
        "rule": rule,
        "headline": tuple(dict.fromkeys(shown)),
        "baseline": baseline,
        "margins": {_margin_column(space, goal, name, margin): margin for name, margin in margins},
        "resources": Resources(**file.resources.model_dump()),
        "checkpoint_seconds": file.checkpoint.seconds,
        "keep": file.checkpoint.keep,
        "text": space.text,
    }


def _rule(space: SearchSpace, goal: Goal, before_the_data: bool = False) -> Rule:
    regression = any(point.recipe.dataset.regression for point in space.points)
    written = space.file.select.model_dump()
    written["metric"] = written["metric"] or ("val_loss" if regression else "val_acc")
    if space.file.search and space.file.search.confirm and written["per"] == "seed":
        if "per" in space.file.select.model_fields_set and not before_the_data:
            problem = "search.confirm takes one winner for all seeds, so this is read as 'mean'"
            log.warning("%s", space.document.describe(("select", "per"), problem))
        written["per"] = "mean"
    for key in ("adaptive", "halving", "confirm") if written["oracle"] and space.file.search else ():
        if getattr(space.file.search, key):
            problem = f"search.{key} would follow the test results too, and leave no honest result: remove one"
            raise space.document.error(("select", "oracle"), problem)
    if before_the_data:  # only the data says which further splits there are
        words = [
            name.split("_")
            for name in map(written.get, ("metric", "prefer", "prefer_epoch"))
            if name and name not in goal.columns
        ]
        if any(is_further("_".join(each[:2])) and len(each) > 2 for each in words):
            return Rule()
    try:
        return checked(Rule(**written), goal, regression, in_file=True)
    except RuleError as error:
        raise space.document.error(("select", error.field), str(error)) from None


def _column(space: SearchSpace, goal: Goal, name: str, at: Key) -> str:
    """A column that a key of `report` names."""
    try:
        return headline.checked(name, goal, (point.recipe.dataset.regression for point in space.points))
    except InputError as error:
        raise space.document.error(("report", *at), str(error)) from None


def _margin_column(space: SearchSpace, goal: Goal, written: str, margin: float) -> str:
    name = _column(space, goal, written, ("equivalent_within", written))
    if goal.columns[name].metric.percent and margin >= 0.5:
        cure = f"for {margin:g} points write {margin / 100:g}"
        problem = f"{name} is a fraction, so nearly every method would be equivalent: {cure}"
        raise space.document.error(("report", "equivalent_within", written), problem)
    return name


def _check_metrics(trials: Sequence[Trial], datasets: Datasets, goal: Goal, rule: Rule, document: Document) -> None:
    wanted = [metric.name for metric in goal.requested if not (metric.by or metric.can_use(set(INPUTS) - {GROUPS}))]
    if wanted and not any(examples.groups for examples in datasets.examples.values()):
        cure = "name them with the dataset's key group, or give arrays such as g_train and g_test"
        cure += f". For one column alone, write {{name: {wanted[0]}, by: COLUMN}}"
        raise document.error(("metrics",), f"{', '.join(wanted)} needs groups, and the data has none: {cure}")
    first: dict[tuple[str, int], Trial] = {}
    for trial in trials:
        first.setdefault((trial.setting.task, trial.fold), trial)
    scores = {goal.columns[name].metric.name for name in (rule.metric, rule.prefer) if name}
    empty: dict[str, list[str]] = {}
    for (task, fold), trial in first.items():
        examples, own_goal, own_rule = datasets.examples[trial.specification.data.key], goal, rule
        if fold:  # it must be able to select, and what else is empty has been said
            own_goal = replace(goal, requested=tuple(metric for metric in goal.requested if metric.name in scores))
            task += f", fold {fold},"
        if trial.only_selects and goal.columns[rule.metric].split == VAL:
            own_rule = replace(rule, metric=TEST + rule.metric.removeprefix(VAL))
        try:
            for text in preflight.check_metrics(task, trial.specification, trial.seed, examples, own_goal, own_rule):
                empty.setdefault(text, []).append(task)
        except InputError as error:
            raise document.error(("metrics",) if goal.requested else ("select",), str(error)) from None
    for text, tasks in empty.items():
        log.warning("%s: %s", ", ".join(tasks), text)


def _try(trials: Sequence[Trial], goal: Goal, datasets: Datasets, document: Document) -> float:
    """Returns the cost of an epoch."""
    try:
        return preflight.try_method(trials, goal, datasets.examples)
    except InputError as error:
        setting = trials[0].setting
        raise document.error(("methods", setting.method), f"on the task {setting.task}, {error}") from None


def _stand_in(space: SearchSpace, store: Store | None, plugins: Iterable[Plugin]) -> tuple[Plan, str] | None:
    """The stored plan and the path that is gone, if the file trains as that plan does. `plugins` are the file's."""
    with contextlib.suppress(InputError, StudyFileError):  # there is no plan, or a damaged one
        plan = store.plan() if store else None
        if plan is None:
            return None
        before, now = (parse(text, "the study file")[0] or {} for text in (plan.text, redacted_file(space.text)))
        # What a key of `select` would be without its line is decided by the data.
        if _trained(before) != _trained(now) or {*(before.get("select") or ())} - {*(now.get("select") or ())}:
            return None
        read = (setting.specification.data for setting in plan.settings)
        gone = [d.path for d in read if d.path and d.name not in built_in.READERS and not Path(d.path).exists()]
        is_unedited = {plugin.revision for plugin in plugins} <= {plugin.revision for plugin in plan.plugins}
        return (plan, gone[0]) if gone and is_unedited else None
    return None


def _trained(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key not in _ONLY_MEASURED}
