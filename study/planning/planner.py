"""Makes the plan of a study file. All bad input is refused here, before anything is stored or started."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from search_spaces.document import Document
from search_spaces.expansion import Point
from search_spaces.loader import SearchSpace
from search_spaces.recipes import YIELD_TO_PLUGINS
from study.analysis import headline
from study.analysis.rules import RuleError, checked
from study.core import columns
from study.core.errors import InputError
from study.core.metrics import INPUTS
from study.core.plan import Goal, Plan, Resources, Rule, Setting, Trial
from study.core.specification import Data, Specification
from study.core.splits import GROUPS, TRAIN, is_further
from study.engine import components
from study.execution.packs import Prepared
from study.planning import extras, identity, metric_check, preflight, requested, split_checks
from study.planning.binder import Binder
from study.planning.datasets import BoundData, Datasets
from study.planning.identity import BoundComponent
from study.planning.study_file import as_input_error
from study.store.store import Store

Parts = dict[str, BoundComponent]  # a setting's criterion, model, loss and optimizer

_SETTINGS_TRIED = 3


@as_input_error()
def prepare(space: SearchSpace, store: Store | None = None) -> Prepared:
    """Binds the names, reads the data, gives each trial its identity, and tries a step of each method."""
    file, document = space.file, space.document
    binder = Binder(document)
    # Names first, so that a misspelling is reported without waiting for a download.
    metrics = (*requested.risks(space, binder), *requested.named(space, binder))
    points = [_with_own_keys(point, binder, document) for point in space.points]
    parts = [_parts(point, binder, document) for point in points]
    _rule(space, Goal(epochs=file.epochs, requested=metrics, every=file.evaluate_every), before_the_data=True)
    datasets = Datasets(space, binder, store)
    bound = [(point, each, datasets.bind(point.recipe)) for point, each in zip(points, parts, strict=True)]
    goal = Goal(
        epochs=file.epochs,
        requested=metrics,
        further_splits=datasets.further_splits(),
        every=file.evaluate_every,
        gradient_norm=file.gradient_norm,
    )
    rule, shown = _rule(space, goal), _headline(space, goal)
    trials: list[Trial] = []
    costs = {}
    measured_on: dict[str, str] = {}
    recipe_of: dict[str, str] = {}
    for labels, of_method in itertools.groupby(bound, lambda each: (each[0].task, each[0].method)):
        firsts = []
        for setting, recipes in _grid(list(of_method), goal, file.seeds, document):
            for seed, (recipe, data) in recipes.items():
                training, key = identity.training_id(recipe, seed), (data or setting.specification.data).key
                if measured_on.setdefault(training, key) != key:  # a training's history has one column of each name
                    training = identity.training_id(recipe, seed, key)
                recipe_of[training] = recipe
                trial = identity.trial_id(training, setting.task, setting.method, setting.values)
                trials.append(Trial(id=trial, training=training, seed=seed, setting=setting, data=data))
            firsts.append(trials[-len(recipes)])
        costs[labels] = _try(firsts, goal, datasets, document)
    _check_metrics(trials, datasets, goal, rule, document)
    plan = Plan(
        name=space.name,
        goal=goal,
        trials=tuple(trials),
        rule=rule,
        headline=shown,
        resources=Resources(**file.resources.model_dump()),
        checkpoint_seconds=file.checkpoint.seconds,
        keep=file.checkpoint.keep,
        text=space.text,
        encodings={key: examples.encoding for key, examples in datasets.examples.items() if examples.encoding},
        classes={key: list(examples.classes) for key, examples in datasets.examples.items()},
        groups={key: list(examples.groups) for key, examples in datasets.examples.items() if examples.groups},
    )
    split_checks.describe(plan, datasets.examples)
    return Prepared(
        plan=plan,
        examples=datasets.examples,
        costs=costs,
        recipes=recipe_of,
        folder=document.folder,
        has_tasks=bool(file.tasks),
    )


@as_input_error()
def check_names(space: SearchSpace) -> None:
    """Checks the criteria and the metrics alone, for a study whose data may be on a cluster."""
    binder = Binder(space.document)
    for point in (_with_own_keys(each, binder, space.document) for each in space.points):
        binder.criterion(point.criterion, point.parameters, ("methods", point.method))
    requested.named(space, binder)


def _with_own_keys(point: Point, binder: Binder, document: Document) -> Point:
    """Moves a key such as `balance` to the recipe, unless the user's criterion has an argument of that name."""
    at = ("methods", point.method, "criterion")
    keys = [key for key in YIELD_TO_PLUGINS if key in point.parameters and not binder.takes(point.criterion, key, at)]
    return point.with_recipe_keys(document, keys) if keys else point


def _rule(space: SearchSpace, goal: Goal, before_the_data: bool = False) -> Rule:
    regression = any(point.recipe.dataset.regression for point in space.points)
    written = space.file.select.model_dump()
    written["metric"] = written["metric"] or ("val_loss" if regression else "val_acc")
    if before_the_data:  # only the data says which further splits there are
        words = [
            name.split("_") for name in (written["metric"], written["prefer"]) if name and name not in goal.columns
        ]
        if any(is_further("_".join(each[:2])) and len(each) > 2 for each in words):
            return Rule()
    try:
        return checked(Rule(**written), goal, regression, in_file=True)
    except RuleError as error:
        raise space.document.error(("select", error.field), str(error)) from None


def _headline(space: SearchSpace, goal: Goal) -> tuple[str, ...]:
    names = []
    for place, name in enumerate(space.file.report.columns or ()):
        try:
            names.append(headline.checked(name, goal, (point.recipe.dataset.regression for point in space.points)))
        except InputError as error:
            raise space.document.error(("report", "columns", place), str(error)) from None
    return tuple(dict.fromkeys(names))


def _parts(point: Point, binder: Binder, document: Document) -> Parts:
    at, place = ("methods", point.method), point.recipe.layers.place
    for name in filter(columns.is_reserved, point.parameters):
        cure = "rename the parameter, or if it is meant for the whole study, move it out of the method"
        raise document.error((*at, name), f"{name!r} is reserved for a column of the tables: {cure}")
    return {
        "criterion": binder.criterion(point.criterion, point.parameters, at),
        "model": binder.section(point.recipe.model, lambda key: place("model", key or "name"), components.SUPPLIED),
        "loss": binder.loss(point.recipe.loss, lambda key: place("loss", key or "name")),
        "optimizer": binder.section(point.recipe.optimizer, lambda key: place("optimizer", key or "name")),
    }


def _grid(
    points: Sequence[tuple[Point, Parts, BoundData]], goal: Goal, seeds: Sequence[int], document: Document
) -> list[tuple[Setting, dict[int, tuple[str, Data | None]]]]:
    """One method's distinct settings on one task. For each seed they have their recipe's identity, and any own data."""
    distinct: dict[str, tuple[Point, Parts, BoundData, dict[str, Any]]] = {}
    for point, parts, data in points:
        values = {key: _value(key, point, parts) for key in point.keys}
        distinct.setdefault(json.dumps(values), (point, parts, data, values))
    axes = {
        key: {values[key] for *_, values in distinct.values() if _is_number(values[key])} for key in points[0][0].keys
    }
    ends = {key: (min(axis), max(axis)) for key, axis in axes.items() if len(axis) > 1}
    grid = []
    for point, parts, data, values in distinct.values():
        plugins = {reference: plugin for part in parts.values() for reference, plugin in part.plugins.items()}
        supplied = extras.supplied(point, parts["criterion"], data.by_seed.get(seeds[0], data.shared), document)
        options = point.recipe.steps.model_dump(exclude_defaults=True, exclude={"batch_size", "precision"})
        specification = Specification(
            data=data.shared,
            **{name: part.component for name, part in parts.items()},
            batch_size=point.recipe.steps.batch_size,
            precision=point.recipe.steps.precision,
            options=options | ({"extras": supplied} if supplied else {}),
            plugins=plugins | data.shared.plugins,
        )
        edge = any(values[key] in pair for key, pair in ends.items())
        setting = Setting(task=point.task, method=point.method, values=values, edge=edge, specification=specification)
        changed = point.recipe.steps.model_dump(exclude_defaults=True)
        identities = {}
        for seed, own in (data.by_seed or {seeds[0]: data.shared}).items():
            seen = extras.identity_payload(point, parts["criterion"], supplied, own)
            identities[seed] = identity.recipe_id(replace(specification, data=own), parts, changed | seen, goal)
        recipes = {seed: (identities.get(seed, identities[seeds[0]]), data.by_seed.get(seed)) for seed in seeds}
        grid.append((setting, recipes))
    return grid


def _value(key: str, point: Point, parts: Parts) -> Any:
    section, _, name = ("criterion", "", key) if key in point.parameters else key.partition(".")
    if section in parts and name in parts[section].component.parameters:
        return parts[section].component.parameters[name]
    return point.recipe.value(key)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _check_metrics(trials: Sequence[Trial], datasets: Datasets, goal: Goal, rule: Rule, document: Document) -> None:
    wanted = [metric.name for metric in goal.requested if not metric.can_use(set(INPUTS) - {GROUPS})]
    if wanted and not any(examples.groups for examples in datasets.examples.values()):
        cure = "name them with the dataset's key group, or give arrays such as g_train and g_test"
        raise document.error(("metrics",), f"{', '.join(wanted)} needs groups, and the data has none: {cure}")
    first: dict[str, Trial] = {}
    for trial in trials:
        first.setdefault(trial.setting.task, trial)
    for task, trial in first.items():
        examples = datasets.examples[trial.specification.data.key]
        try:
            metric_check.check(task, trial.specification, trial.seed, examples, goal, rule)
        except InputError as error:
            raise document.error(("metrics",) if goal.requested else ("select",), str(error)) from None


def _try(trials: Sequence[Trial], goal: Goal, datasets: Datasets, document: Document) -> float:
    """Returns the cost of an epoch. A method is refused only if every setting that is tried fails."""
    errors = []
    for trial in trials[:_SETTINGS_TRIED]:
        examples = datasets.examples[trial.specification.data.key]
        try:
            return len(examples.splits[TRAIN]) * preflight.try_step(trial.specification, trial.seed, examples, goal)
        except InputError as error:
            errors.append(error)
    raise document.error(("methods", trials[0].setting.method), f"on the task {trials[0].setting.task}, {errors[0]}")
