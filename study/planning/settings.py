"""From the points of a study file to settings and their trials, each with its identity."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from search_spaces import schema
from search_spaces.document import Document
from search_spaces.expansion import Point
from search_spaces.loader import SearchSpace
from search_spaces.recipes import YIELD_TO_PLUGINS
from search_spaces.validation import check
from study.core import columns
from study.core.plan import Goal, Plan, Setting, Trial
from study.core.specification import Data, Options, Specification
from study.learners import components
from study.planning import extras, identity
from study.planning.binder import Binder, Locate
from study.planning.datasets import BoundData, Datasets
from study.planning.defaults import Defaults
from study.planning.identity import BoundComponent

Parts = dict[str, BoundComponent]  # a setting's criterion, model, loss and optimizer


class Bound(NamedTuple):
    point: Point
    parts: Parts
    data: BoundData
    values: dict[str, Any]  # its hyperparameters, with their declared types


class Settings:
    def __init__(self, space: SearchSpace, binder: Binder, datasets: Datasets) -> None:
        self.seeds = space.file.seeds
        self.recipes: dict[str, str] = {}  # by training, its identity without the seed
        self._document, self._binder, self._datasets = space.document, binder, datasets
        self._defaults = Defaults(space.document, datasets.examples)
        self._plain_keys: dict[str, str] = {}  # by fingerprint

    def named(self, points: Sequence[Point]) -> list[tuple[Point, Parts]]:
        """Binds the names alone, which needs no data."""
        points = [with_own_keys(point, self._binder, self._document) for point in points]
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
            for seed, (recipe, own) in recipes.items():
                training = identity.training_id(recipe, seed, self._measured_on(own or setting.specification.data))
                self.recipes[training] = recipe
                trial = identity.trial_id(
                    identity.training_id(recipe, seed), setting.task, setting.method, setting.values
                )
                trials.append(Trial(id=trial, training=training, seed=seed, setting=setting, data=own))
        return trials

    def with_data(self, plan: Plan) -> Plan:
        """The plan with what it keeps of each data set that has been read."""
        read = self._datasets.examples.items()
        return replace(
            plan,
            encodings={key: examples.encoding for key, examples in read if examples.encoding},
            classes={key: list(examples.classes) for key, examples in read},
            groups={key: list(examples.groups) for key, examples in read if examples.groups},
        )

    def _measured_on(self, data: Data) -> str:
        """A history has one column of each name, so data sets that train alike and are measured differently each need
        a training of their own. The one with the least key has the plain identity."""
        if data.fingerprint not in self._plain_keys:
            self._plain_keys[data.fingerprint] = min(
                k for k in self._datasets.examples if k.startswith(data.fingerprint)
            )
        return "" if data.key == self._plain_keys[data.fingerprint] else data.key


def with_own_keys(point: Point, binder: Binder, document: Document) -> Point:
    """Moves a key such as `balance` to the recipe, unless the user's criterion has an argument of that name."""
    at = ("methods", point.method, "criterion")
    keys = [key for key in YIELD_TO_PLUGINS if key in point.parameters and not binder.claims(point.criterion, key, at)]
    return point.with_recipe_keys(document, keys) if keys else point


def _parts(point: Point, binder: Binder, document: Document) -> Parts:
    at, place = ("methods", point.method), point.recipe.layers.place
    for name in filter(columns.is_reserved, point.parameters):
        cure = "rename the parameter, or if it is meant for the whole study, move it out of the method"
        raise document.error((*at, name), f"{name!r} is reserved for a column of the tables: {cure}")
    return {
        "criterion": binder.criterion(point.criterion, point.parameters, at),
        "model": _model(point.recipe.model, lambda key: place("model", key or "name"), binder, document),
        "loss": binder.loss(point.recipe.loss, lambda key: place("loss", key or "name")),
        "optimizer": binder.section(point.recipe.optimizer, lambda key: place("optimizer", key or "name")),
    }


def _model(section: schema.Section, locate: Locate, binder: Binder, document: Document) -> BoundComponent:
    """The engine applies `freeze`, unless the user's function has an argument of that name."""
    keys = section.model_dump()
    if "freeze" not in keys or (
        isinstance(section, schema.Plugged) and binder.claims(section.name, "freeze", locate(None))
    ):
        return binder.section(section, locate, components.SUPPLIED)
    ours = check(document, schema.Freeze, {"freeze": keys.pop("freeze")}, lambda _: locate("freeze"))
    bound = binder.section(type(section)(**keys), locate, components.SUPPLIED)
    bound.component.parameters.pop("freeze", None)
    options = ours.model_dump(exclude_defaults=True)
    return replace(bound, changed=bound.changed | options, options=options)


def _grid(
    points: Sequence[Bound], goal: Goal, seeds: Sequence[int], document: Document
) -> list[tuple[Setting, dict[int, tuple[str, Data | None]]]]:
    """One method's distinct settings on one task. For each seed they have their recipe's identity, and any own data."""
    distinct: dict[str, Bound] = {}
    for each in points:
        distinct.setdefault(json.dumps(each.values), each)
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
            options=Options.from_json(options | parts["model"].options | {"extras": supplied}),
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
