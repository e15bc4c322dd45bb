"""From a checked study file to the points of its grids."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from search_spaces import grids, limits, paper, recipes, schema
from search_spaces.document import Document, Key, StudyFileError, choices
from search_spaces.recipes import Layers, Recipe

SPACE = ("search", "space")
MAY_CLASH = ("balance", "over", "normalize_labels")  # a user's criterion may be older than these keys
WITH_THRESHOLD = ("cvar", "dro")


@dataclass(frozen=True)
class Point:
    """One setting of one method on one task. The criterion and its parameters are not checked yet: that needs torch."""

    task: str
    method: str
    criterion: str
    parameters: dict[str, Any]
    recipe: Recipe
    keys: tuple[str, ...]  # the method's hyperparameters: the parameters and the keys of the recipe that it names
    learner: str | None = None  # one that takes the `parameters`, in place of the default learner's criterion
    after: int = 0  # the epochs of its parent, if it has one


@dataclass(frozen=True)
class Method:
    """A method's keys as they are written, with its default grid and the axes of `search.space` that it lacks."""

    label: str
    criterion: str
    written: dict[str, Any]
    shared: tuple[str, ...]
    inherited: dict[str, Any]  # the criterion's parameters that the top of the file gives. They are no hyperparameters
    learner: str | None = None
    after: int = 0

    def parent(self, name: str) -> Key:
        """The place in the file that has the key."""
        return SPACE if name in self.shared else ("methods", self.label)


def expand(document: Document, file: schema.StudyFile) -> list[Point]:
    """Every point, in the file's order. With several axes, the last one varies fastest."""
    layers_by_task = tasks(document)
    found, copies, trials = [], len(layers_by_task) * len(file.seeds), 0
    for method in methods(document, file):
        axes, size = {}, copies
        for name, written in method.written.items():
            axes[name] = grids.axis(document, (*method.parent(name), name), written)
            size *= len(axes[name])
            if trials + size > limits.TRIALS:  # the remaining axes could take minutes to generate
                break
        found.append((method, axes))
        trials += size
        check_size(document, ("methods",), trials, "smaller grids")
    return [
        point
        for task, layers in layers_by_task.items()
        for method, axes in found
        for point in points(document, task, layers, method, itertools.product(*axes.values()))
    ]


def check_size(document: Document, key: Key, trials: int, cure: str) -> None:
    if trials > limits.TRIALS:
        problem = f"this study has at least {trials:,} trials, past the limit of {limits.TRIALS:,}"
        raise document.error(key, f"{problem}: use {cure} or fewer seeds, or split it into several studies")


def points(
    document: Document, task: str, layers: Layers, method: Method, combinations: Iterable[Iterable[Any]]
) -> Iterator[Point]:
    """Each combination has a value for each of the method's keys."""
    resolved: dict[str, Recipe] = {}
    for combination in combinations:
        values = dict(zip(method.written, combination, strict=True))
        # Whole sections go first, so that `optimizer.lr` changes `optimizer` whichever is written first.
        changes = {name: values[name] for name in sorted(values, key=len) if recipes.is_recipe_key(name)}
        if repr(changes) not in resolved:
            changed = layers
            for name, value in changes.items():
                changed = changed.overridden_by({name: value}, method.parent(name))
            resolved[repr(changes)] = _recipe(document, changed, method)
        parameters = method.inherited | {name: value for name, value in values.items() if name not in changes}
        recipe, keys = resolved[repr(changes)], tuple(values)
        yield Point(task, method.label, method.criterion, parameters, recipe, keys, method.learner, method.after)


def _recipe(document: Document, layers: Layers, method: Method) -> Recipe:
    try:
        return recipes.resolve(document, layers)
    except StudyFileError as error:
        if schema.is_reference(method.criterion) and (keys := [key for key in MAY_CLASH if key in method.written]):
            cure = f"If {keys[0]} is an argument of {method.criterion}, rename it in both places, as in own_{keys[0]}"
            raise StudyFileError(f"{error}\n{cure}") from None
        raise


def methods(document: Document, file: schema.StudyFile) -> Iterator[Method]:
    space = file.search.space if file.search else {}
    _check_keys(document, SPACE, space)
    for name in (name for name in space if not recipes.is_recipe_key(name)):
        valid = [*(f"{section}.KEY" for section in schema.NAMED_SECTIONS), *schema.Recipe.model_fields]
        problem = "not every method has this key. A criterion's parameter goes inside its method"
        raise document.error((*SPACE, name), f"{problem}: {choices(name, valid)}")
    for label, keys in file.methods.items():
        at, written = ("methods", label), dict(keys or {})
        learner, after = written.pop("learner", None), _after(document, at, written.pop("after", None))
        if learner is not None and (not isinstance(learner, str) or "criterion" in written):
            raise document.error(
                (*at, "learner"), "must be one name, as in ./file.py:Name, with no criterion beside it"
            )
        criterion = written.pop("criterion", "mean" if learner else label)
        if not isinstance(criterion, str):
            raise document.error((*at, "criterion"), "must be one name: give each criterion a method of its own")
        _check_keys(document, at, written)
        default = paper.GRIDS.get(schema.spelling(criterion), {})
        left_out = {name: grid for name, grid in default.items() if name not in written}
        shared = {name: axis for name, axis in space.items() if name not in written}
        inherits = "threshold" in file.model_fields_set and schema.spelling(criterion) in WITH_THRESHOLD
        inherited = {"threshold": file.threshold} if inherits else {}
        yield Method(label, criterion, left_out | written | shared, tuple(shared), inherited, learner, after)


def _after(document: Document, at: Key, written: Any) -> int:
    match written:
        case None:
            return 0
        case {"epochs": int(epochs), **others} if epochs > 0 and not others and not isinstance(epochs, bool):
            return epochs
    problem = "give the epochs of plain training that come first, as in after: {epochs: 2}"
    raise document.error((*at, "after"), f"{problem}. If it is an argument of your criterion, rename that")


def _check_keys(document: Document, at: Key, written: dict[str, Any]) -> None:
    for name, value in written.items():
        if value is None and name[:1].isdigit():
            raise document.error((*at, name), "a comma ends a value: write decimals with a point, as in 0.5")
        if "." in name and not recipes.is_recipe_key(name):
            section = name.partition(".")[0]
            raise document.error((*at, name), f"unknown section {section!r}: {choices(section, schema.NAMED_SECTIONS)}")
        options = value if isinstance(value, list) else [value]
        if name in schema.NAMED_SECTIONS and any(isinstance(option, dict) for option in options):
            inside = "search.space" if at == SPACE else "a method"
            raise document.error((*at, name), f"inside {inside} write each key with a dot, as {name}.KEY: VALUE")


def _data_label(written: str) -> str:
    """A short name for a data set: `mine` for ./mine.csv and ./mine.py:load, and `load` for module:load."""
    place, colon, function = written.rpartition(":")
    if colon and function.isidentifier():
        return PurePath(place).stem if place.endswith(".py") else function
    return PurePath(written).stem or "data"


def tasks(document: Document) -> dict[str, Layers]:
    def recipe_keys(written: dict[str, Any]) -> dict[str, Any]:
        return {name: written[name] for name in sorted(filter(recipes.is_recipe_key, written), key=len)}

    shared = Layers().overridden_by(recipe_keys(document.data), ())
    written = document.data.get("tasks") or [{}]
    layers = [shared.overridden_by(recipe_keys(task), ("tasks", index)) for index, task in enumerate(written)]
    checked = [recipes.resolve(document, each) for each in layers]
    datasets = [_data_label(recipe.value("dataset")) for recipe in checked]
    unnamed = Counter(dataset for dataset, task in zip(datasets, written, strict=True) if task.get("name") is None)
    found: dict[str, Layers] = {}
    for index, (task, dataset, recipe) in enumerate(zip(written, datasets, checked, strict=True)):
        default = dataset if unnamed[dataset] == 1 else f"{dataset}-{recipe.value('model').rpartition(':')[2]}"
        label = default if task.get("name") is None else str(task["name"])
        if label in found:
            raise document.error(("tasks", index), f"another task is called {label!r}: give each a 'name' of its own")
        found[label] = layers[index]
    return found
