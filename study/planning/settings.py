"""From the points of a study file to settings and their trials, each with its identity."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from search_spaces import schema
from search_spaces.document import Document
from search_spaces.expansion import AFTER, MAY_CLASH, Point
from search_spaces.loader import SearchSpace
from search_spaces.validation import check
from study.core import columns
from study.core.plan import Goal, Plan, Replicate, Setting, Trial
from study.core.specification import VALIDATION, Data, Options, Parent, Specification
from study.core.splits import GROUPS, TRAIN, VAL
from study.learners import components
from study.planning import identity, trainers
from study.planning.binder import Binder, Locate
from study.planning.datasets import BoundData, Datasets
from study.planning.defaults import Defaults
from study.planning.identity import BoundComponent

Parts = dict[str, BoundComponent]  # a setting's criterion, model, loss and optimizer, and any trainer
_OF_GROUPS = (GROUPS, "num_groups", "group_sizes")
_OF_EXAMPLES = (GROUPS, "labels", "outputs", "indices")
_GIVE_GROUPS = "the training data has no groups: name them with the dataset's key group, or give an array g_train"


class Bound(NamedTuple):
    point: Point
    parts: Parts
    data: BoundData
    values: dict[str, Any]  # its hyperparameters, with their declared types


class _Recipes(NamedTuple):
    """The identities of a replicate's training and of any parent, without the replicate, and any data of its own."""

    own: str
    parents: str | None
    data: Data | None


class Settings:
    def __init__(self, space: SearchSpace, binder: Binder, datasets: Datasets) -> None:
        self.seeds = space.file.seeds
        self.recipes: dict[str, str] = {}  # by training, its identity without the replicate
        self._document, self._binder, self._datasets = space.document, binder, datasets
        self._defaults = Defaults(space.document, datasets.examples)
        self._plain_keys: dict[str, str] = {}  # by fingerprint

    def named(self, points: Sequence[Point]) -> list[tuple[Point, Parts]]:
        """Binds the names alone, which needs no data."""
        return [(point, _parts(point, self._binder, self._document)) for point in points]

    def read(self, named: Sequence[tuple[Point, Parts]]) -> list[Bound]:
        """Reads the data, and fills in the defaults that depend on it."""
        bound = []
        for written, parts in named:
            data = self._datasets.bind(written.recipe)
            point = self._defaults.filled(written, parts, data)
            filled = parts if point is written else _parts(point, self._binder, self._document)
            bound.append(Bound(point, filled, data, {key: _value(key, point, filled) for key in point.keys}))
        return bound

    def bind(self, points: Sequence[Point]) -> list[Bound]:
        return self.read(self.named(points))

    def trials(self, bound: Sequence[Bound], goal: Goal, seeds: Sequence[int] | None = None) -> list[Trial]:
        """Of one method on one task, by default on the file's seeds. Read the data of all tasks first."""
        trials = []
        for setting, recipes in _grid(bound, goal, seeds or self.seeds, self._document):
            for replicate, (recipe, parents, own) in recipes.items():
                measured_on = self._measured_on(own or setting.specification.data)
                training = identity.training_id(recipe, replicate, measured_on)
                self.recipes[training] = recipe
                plain = identity.training_id(recipe, replicate)
                trials.append(
                    Trial(
                        id=identity.trial_id(plain, setting.task, setting.method, setting.values),
                        training=training,
                        seed=replicate.seed,
                        fold=replicate.fold,
                        setting=setting,
                        data=own,
                        parent=parents and identity.training_id(parents, replicate, measured_on),
                    )
                )
        return trials

    def with_data(self, plan: Plan) -> Plan:
        """The plan with what it keeps of each data set that has been read."""
        read = self._datasets.examples.items()
        return replace(
            plan,
            encodings={key: examples.encoding for key, examples in read if examples.encoding},
            classes={key: list(examples.classes) for key, examples in read},
            groups={key: list(examples.groups) for key, examples in read if examples.groups},
            sizes=dict(self._datasets.sizes),
        )

    def _measured_on(self, data: Data) -> str:
        """A history has one column of each name, so data sets that train alike and are measured differently each need
        a training of their own. The one with the least key has the plain identity."""
        if data.fingerprint not in self._plain_keys:
            self._plain_keys[data.fingerprint] = min(
                k for k in self._datasets.examples if k.startswith(data.fingerprint)
            )
        return "" if data.key == self._plain_keys[data.fingerprint] else data.key


def _parts(point: Point, binder: Binder, document: Document) -> Parts:
    at, place = ("methods", point.method), point.recipe.layers.place
    for name in filter(columns.is_reserved, point.parameters):
        cure = "rename the parameter, or if it is meant for the whole study, move it out of the method"
        raise document.error((*at, name), f"{name!r} is reserved for a column of the tables: {cure}")

    if schema.is_reference(point.criterion):
        ours = [key for key in point.own_keys if key in (*MAY_CLASH, "after")]
        binder.refuse_clashes(point.criterion, ours, lambda key: (*at, key or "criterion"))
    parts = trainers.bound(point, binder, document)
    if "estimator" not in parts:
        parts["model"] = _model(point.recipe.model, lambda key: place("model", key or "name"), binder, document)
        parts["optimizer"] = binder.optimizer(point.recipe.optimizer, lambda key: place("optimizer", key or "name"))
    return parts | {"loss": binder.loss(point.recipe.loss, lambda key: place("loss", key or "name"))}


def _model(section: schema.Section, locate: Locate, binder: Binder, document: Document) -> BoundComponent:
    """The learner applies `freeze`, so the model's function does not get it."""
    keys = section.model_dump()
    if "freeze" not in keys:
        return binder.section(section, locate, components.SUPPLIED)
    if isinstance(section, schema.Plugged):
        binder.refuse_clashes(section.name, ["freeze"], locate)
    ours = check(document, schema.Freeze, {"freeze": keys.pop("freeze")}, lambda _: locate("freeze"))
    bound = binder.section(type(section)(**keys), locate, components.SUPPLIED)
    bound.component.parameters.pop("freeze", None)
    options = ours.model_dump(exclude_defaults=True)
    return replace(bound, changed=bound.changed | options, options=options)


def _grid(
    points: Sequence[Bound], goal: Goal, seeds: Sequence[int], document: Document
) -> list[tuple[Setting, dict[Replicate, _Recipes]]]:
    """One method's distinct settings on one task."""
    distinct: dict[str, Bound] = {}
    for each in points:
        distinct.setdefault(json.dumps(each.values), each)
    axes = {
        key: {values[key] for *_, values in distinct.values() if _is_number(values[key])} for key in points[0][0].keys
    }
    ends = {key: (min(axis), max(axis)) for key, axis in axes.items() if len(axis) > 1}
    grid = []
    for point, parts, data, values in distinct.values():
        point = _as_trained(point, parts, goal, document)
        supplied = _supplied_extras(point, parts["criterion"], data.first, document)
        specification = _specification(point, parts, data.shared, supplied)
        parent = _parent(point, parts)
        if parent is not None:
            specification = replace(specification, parent=Parent(_specification(*parent, data.shared, []), point.after))
        edge = any(values[key] in pair for key, pair in ends.items())
        setting = Setting(
            task=point.task,
            method=point.method,
            values=values,
            edge=edge,
            specification=specification,
            is_mean=parts["criterion"].is_mean,
        )
        if data.folds > 1 and columns.FOLD in values:
            problem = f"with folds, {columns.FOLD!r} is a column of the tables: rename the parameter"
            raise document.error(("methods", point.method, columns.FOLD), problem)
        by_data: dict[int, _Recipes] = {}
        recipes = {}
        for replicate in (Replicate(seed, fold) for seed in seeds for fold in range(data.folds)):
            own = data.own.get(replicate, data.shared)
            if id(own) not in by_data:
                first = parent and identity.parent_id(_recipe(*parent, own, [], Goal(epochs=point.after)), point.after)
                recipe = _recipe(point, parts, own, supplied, goal, first)
                by_data[id(own)] = _Recipes(recipe, first, data.own.get(replicate))
            recipes[replicate] = by_data[id(own)]
        grid.append((setting, recipes))
    return grid


def _as_trained(point: Point, parts: Parts, goal: Goal, document: Document) -> Point:
    """Without the keys that an estimator lacks, and with the epochs of an algorithm's first training."""
    steps = point.recipe.steps
    if "estimator" in parts:
        steps = schema.Steps(
            batch_size="full", **steps.model_dump(include={"balance", "normalize", "normalize_labels"})
        )
    elif (start := (steps.average or {}).get("swa", 0)) > goal.epochs > 0:
        problem = f"it would start in epoch {start}, and the study has {goal.epochs}: lower it"
        raise document.error(point.recipe.layers.place("average"), problem)
    own = parts["algorithm"].component.parameters if "algorithm" in parts else {}
    after = point.after or (trainers.FIRST_EPOCHS in own and (own[trainers.FIRST_EPOCHS] or max(1, goal.epochs)))
    return replace(point, recipe=replace(point.recipe, steps=steps), after=int(after))


def _specification(point: Point, parts: Parts, data: Data, supplied: list[str]) -> Specification:
    steps, named = point.recipe.steps, dict[str, Any]((name, part.component) for name, part in parts.items())
    options = steps.model_dump(exclude_defaults=True, exclude={"batch_size", "precision"})
    options |= {"average": [*next(iter(steps.average.items()))]} if steps.average else {}
    options |= {name: value for part in parts.values() for name, value in part.options.items()}
    return Specification(
        data=data,
        **named,
        batch_size=steps.batch_size,
        precision=steps.precision,
        options=Options.from_json(options | {"extras": supplied}),
        plugins={reference: plugin for part in parts.values() for reference, plugin in part.plugins.items()}
        | data.plugins,
    )


def _recipe(point: Point, parts: Parts, data: Data, supplied: list[str], goal: Goal, parent: str | None = None) -> str:
    options = point.recipe.steps.model_dump(exclude_defaults=True) | ({"parent": parent} if parent else {})
    options |= _seen_by_the_criterion(point, parts["criterion"], supplied, data)
    options |= _seen_by_the_algorithm(parts["algorithm"], data) if "algorithm" in parts else {}
    return identity.recipe_id(_specification(point, parts, data, supplied), parts, options, goal)


def _parent(point: Point, parts: Parts) -> tuple[Point, Parts] | None:
    """Under `after`, the default learner trains the mean loss with the method's recipe."""
    if not point.after:
        return None
    recipe = replace(point.recipe, steps=point.recipe.steps.model_copy(update={"over": "examples", "average": None}))
    return replace(point, recipe=recipe), {name: parts[name] for name in ("model", "loss", "optimizer")} | {
        "criterion": trainers.MEAN
    }


def _value(key: str, point: Point, parts: Parts) -> Any:
    if key == AFTER:
        return point.after
    section, _, name = key.rpartition(".")
    owners = [section] if section else [*(point.trainer or ())[:1], "criterion"] if key in point.parameters else []
    for each in (parts[owner].component.parameters for owner in owners if owner in parts):
        if name in each:
            return each[name]
    return point.parameters[key] if key in point.parameters else point.recipe.value(key)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _supplied_extras(point: Point, criterion: BoundComponent, data: Data, document: Document) -> list[str]:
    """The extras that it names and that the data has."""
    at, steps, place = ("methods", point.method), point.recipe.steps, point.recipe.layers.place
    lacking = [*(() if TRAIN in data.groups else _OF_GROUPS), *(["class_sizes"] if data.regression else ())]
    for key in ("over", "balance"):
        if getattr(steps, key) == GROUPS and GROUPS in lacking:
            raise document.error(place(key), f"on the task {point.task}, {_GIVE_GROUPS}")
    if steps.balance == "classes" and data.regression:
        raise document.error(place("balance"), "regression has no classes: balance groups, or remove it")
    if criterion.computes_cross_entropy and point.recipe.value("loss") != "cross_entropy":
        raise document.error(
            at, f"{criterion.component.name} computes the plain cross-entropy itself: remove the other loss"
        )
    if criterion.is_mean:
        return []
    for name, is_required in criterion.extras.items():
        if is_required and name in lacking:
            lack = _GIVE_GROUPS if name in _OF_GROUPS else "regression has no classes"
            raise document.error(at, f"its criterion needs {name}, and on the task {point.task} {lack}")
        if steps.over == GROUPS and name in _OF_EXAMPLES:
            raise document.error(place("over"), f"{point.method} needs each example's {name}, not means: remove over")
    return [name for name in criterion.extras if name not in lacking]


def _seen_by_the_criterion(point: Point, criterion: BoundComponent, names: list[str], data: Data) -> dict[str, Any]:
    """Groups are in an identity only if the training sees them. A built-in criterion's name says what it is given."""
    steps = point.recipe.steps
    sees_groups = GROUPS in (steps.over, steps.balance) or any(name in _OF_GROUPS for name in names)
    is_own = criterion.component.name in criterion.plugins
    return ({"groups": data.groups[TRAIN]} if sees_groups else {}) | ({"extras": names} if is_own and names else {})


def _seen_by_the_algorithm(algorithm: BoundComponent, data: Data) -> dict[str, Any]:
    """Groups and a given validation split are otherwise only measured, and so in no identity."""
    uses = algorithm.options["uses"]
    seen: dict[str, Any] = {TRAIN: data.groups.get(TRAIN)} if GROUPS in uses else {}
    if VALIDATION in uses:  # its halves go by the groups
        seen[VAL] = [data.splits.get(VAL), data.groups.get(VAL if VAL in data.splits else TRAIN), data.numbering]
    return {"uses": [uses, seen]} if uses else {}
