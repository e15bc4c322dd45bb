"""From a checked study file to the points of its grids."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from search_spaces import grids, limits, paper, recipes, schema
from search_spaces.document import Document, choices
from search_spaces.recipes import Layers, Recipe


@dataclass(frozen=True)
class Point:
    """One setting of one method on one task. The criterion and its parameters are not checked yet: that needs torch."""

    task: str
    method: str
    criterion: str
    parameters: dict[str, Any]
    recipe: Recipe
    keys: tuple[str, ...]  # the method's hyperparameters: `parameters`, and the keys of the recipe that it changes

    def with_recipe_keys(self, document: Document, names: list[str]) -> "Point":
        """Moves some of the `parameters` to the recipe, once it is known that the criterion does not take them."""
        layers = self.recipe.layers.overridden_by({n: self.parameters[n] for n in names}, ("methods", self.method))
        parameters = {name: value for name, value in self.parameters.items() if name not in names}
        return replace(self, parameters=parameters, recipe=recipes.resolve(document, layers))


def expand(document: Document, file: schema.StudyFile) -> list[Point]:
    """Every point, in the file's order. With several axes, the last one varies fastest."""
    tasks = _tasks(document)
    methods, copies, trials = {}, len(tasks) * len(file.seeds), 0
    for label, written in file.methods.items():
        criterion, lazy = _axes(document, label, written or {})
        axes, size = {}, copies
        for name, values in lazy:
            axes[name], size = values, size * len(values)
            if trials + size > limits.TRIALS:  # the remaining axes could take minutes to generate
                break
        methods[label], trials = (criterion, axes), trials + size
        if trials > limits.TRIALS:
            problem = f"this study has at least {trials:,} trials, past the limit of {limits.TRIALS:,}"
            cure = "use smaller grids or fewer seeds, or split it into several studies"
            raise document.error(("methods",), f"{problem}: {cure}")
    return [
        point
        for task, layers in tasks.items()
        for method, (criterion, axes) in methods.items()
        for point in _points(document, task, layers, method, criterion, axes)
    ]


def _points(
    document: Document, task: str, layers: Layers, method: str, criterion: str, axes: dict[str, list[Any]]
) -> Iterator[Point]:
    resolved: dict[str, Recipe] = {}
    for combination in itertools.product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        # Whole sections go first, so that `optimizer.lr` changes `optimizer` whichever is written first.
        changes = {name: values[name] for name in sorted(values, key=len) if recipes.is_recipe_key(name)}
        if schema.is_reference(criterion):
            changes = {name: value for name, value in changes.items() if name not in recipes.YIELD_TO_PLUGINS}
        if repr(changes) not in resolved:
            resolved[repr(changes)] = recipes.resolve(document, layers.overridden_by(changes, ("methods", method)))
        parameters = {name: value for name, value in values.items() if name not in changes}
        yield Point(task, method, criterion, parameters, resolved[repr(changes)], tuple(axes))


def _axes(document: Document, label: str, written: dict[str, Any]) -> tuple[str, Iterator[tuple[str, list[Any]]]]:
    at = ("methods", label)
    criterion = written.get("criterion", label)
    if not isinstance(criterion, str):
        raise document.error((*at, "criterion"), "must be one name: give each criterion a method of its own")
    written = {name: value for name, value in written.items() if name != "criterion"}
    for name, value in written.items():
        if value is None and name[:1].isdigit():
            raise document.error((*at, name), "a comma ends a value: write decimals with a point, as in 0.5")
        if "." in name and not recipes.is_recipe_key(name):
            section = name.partition(".")[0]
            raise document.error((*at, name), f"unknown section {section!r}: {choices(section, schema.NAMED_SECTIONS)}")
        options = value if isinstance(value, list) else [value]
        if name in schema.NAMED_SECTIONS and any(isinstance(option, dict) for option in options):
            raise document.error((*at, name), f"inside a method write each key with a dot, as {name}.KEY: VALUE")
    left_out = {
        name: grid for name, grid in paper.GRIDS.get(schema.spelling(criterion), {}).items() if name not in written
    }
    return criterion, ((name, grids.axis(document, (*at, name), value)) for name, value in (left_out | written).items())


def _data_label(written: str) -> str:
    """A short name for a data set: `mine` for ./mine.csv and ./mine.py:load, and `load` for module:load."""
    place, colon, function = written.rpartition(":")
    if colon and function.isidentifier():
        return PurePath(place).stem if place.endswith(".py") else function
    return PurePath(written).stem or "data"


def _tasks(document: Document) -> dict[str, Layers]:
    def recipe_keys(written: dict[str, Any]) -> dict[str, Any]:
        return {name: written[name] for name in sorted(filter(recipes.is_recipe_key, written), key=len)}

    shared = Layers().overridden_by(recipe_keys(document.data), ())
    written = document.data.get("tasks") or [{}]
    layers = [shared.overridden_by(recipe_keys(task), ("tasks", index)) for index, task in enumerate(written)]
    checked = [recipes.resolve(document, each) for each in layers]
    datasets = [_data_label(recipe.value("dataset")) for recipe in checked]
    unnamed = Counter(dataset for dataset, task in zip(datasets, written, strict=True) if task.get("name") is None)
    tasks: dict[str, Layers] = {}
    for index, (task, dataset, recipe) in enumerate(zip(written, datasets, checked, strict=True)):
        default = dataset if unnamed[dataset] == 1 else f"{dataset}-{recipe.value('model').rpartition(':')[2]}"
        label = default if task.get("name") is None else str(task["name"])
        if label in tasks:
            raise document.error(("tasks", index), f"another task is called {label!r}: give each a 'name' of its own")
        tasks[label] = layers[index]
    return tasks
