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
MAY_CLASH = ("balance", "over", "normalize_labels", "average")  # a user's criterion may be older than these keys
TRAINERS = ("algorithm", "estimator", "learner")
AFTER = "after.epochs"
_OF_NETWORKS = ("model", "optimizer", "batch_size", "over", "precision", "deterministic", "crop", "flip", "average")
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
    trainer: tuple[str, str] | None = None  # one of `TRAINERS`, and its name. It shares the `parameters`
    after: int = 0  # the epochs of its parent, if the method gives them

    @property
    def own_keys(self) -> list[str]:
        """The keys in the method itself that the study applies, and that its code might mean as arguments."""
        place = self.recipe.layers.place
        written = [key.partition(".")[0] for key in self.keys if place(*key.split("."))[:2] == ("methods", self.method)]
        return [key for key in written if recipes.is_recipe_key(key)] + ["after"] * bool(self.after)


@dataclass(frozen=True)
class Method:
    """A method's keys as they are written, with its default grid and the axes of `search.space` that it lacks."""

    label: str
    criterion: str
    written: dict[str, Any]
    shared: tuple[str, ...]
    inherited: dict[str, Any]  # the criterion's parameters that the top of the file gives. They are no hyperparameters
    trainer: tuple[str, str] | None = None
    after: int = 0  # unless it is an axis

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


def only_winners(document: Document, published: schema.Published, found: list[Point]) -> list[Point]:
    """A method that has winners keeps those points alone, and only on the tasks that have one."""
    labels = dict.fromkeys(point.method for point in found)
    for name in (each for each in published.only or () if each not in labels):
        raise document.error(("methods",), f"there is no method {name!r}: {choices(name, labels)}")

    def is_it(point: Point, winner: dict[str, Any]) -> bool:
        own = {key: point.recipe.value(key) for key in point.keys if recipes.is_recipe_key(key)} | point.parameters
        own |= {"task": point.task, "method": point.method, AFTER: point.after}
        return all(key in own and own[key] == grids.rounded(value) for key, value in winner.items())

    # A winner that the grid no longer has leaves its method whole, as after --set methods.cvar.beta=0.3.
    winners = [each for each in published.winners if any(is_it(point, each) for point in found)]
    narrowed = {winner.get("method") for winner in winners}
    wanted = (point for point in found if point.method in (published.only or labels))
    return [point for point in wanted if point.method not in narrowed or any(is_it(point, each) for each in winners)]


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
        after = _after(document, method.label, parameters.pop(AFTER)) if AFTER in parameters else method.after
        recipe, keys = resolved[repr(changes)], tuple(values)
        yield Point(task, method.label, method.criterion, parameters, recipe, keys, method.trainer, after)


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
        trainer, after = _trainer(document, label, written), 0
        criterion = written.pop("criterion", "mean" if trainer and trainer[0] != "algorithm" else label)
        if not isinstance(criterion, str):
            raise document.error((*at, "criterion"), "must be one name: give each criterion a method of its own")
        match written.pop("after", None):
            case {"epochs": list() | dict() as axis, **others} if not others:
                written[AFTER] = axis
            case {"epochs": epochs, **others} if not others:
                after = _after(document, label, epochs)
            case other if other is not None:
                _after(document, label, None)
        if isinstance(average := written.get("average"), dict) and average.keys() & {"ema", "swa"}:
            written |= {f"average.{name}": each for name, each in written.pop("average").items()}
        is_estimator = trainer is not None and trainer[0] == "estimator"
        if is_estimator:
            _refuse_keys_of_networks(document, label, [*written, *["after"] * bool(after)])
        _check_keys(document, at, written, ("after", *(("criterion", trainer[0]) if trainer else ())))
        default = paper.GRIDS.get(schema.spelling(criterion), {})
        left_out = {name: grid for name, grid in default.items() if name not in written}
        shared = {name: axis for name, axis in space.items() if name not in written}
        shared = {k: v for k, v in shared.items() if not (is_estimator and k.partition(".")[0] in _OF_NETWORKS)}
        inherits = "threshold" in file.model_fields_set and schema.spelling(criterion) in WITH_THRESHOLD
        inherited = {"threshold": file.threshold} if inherits else {}
        yield Method(label, criterion, left_out | written | shared, tuple(shared), inherited, trainer, after)


def _trainer(document: Document, label: str, written: dict[str, Any]) -> tuple[str, str] | None:
    """It takes the key out of `written`. A label names an algorithm, unless a key says what the method is."""
    at, named = ("methods", label), {kind: written.pop(kind) for kind in TRAINERS if kind in written}
    if not named and schema.spelling(label) in schema.ALGORITHMS:
        if "criterion" not in written:
            return "algorithm", schema.spelling(label)
        if not schema.is_reference(written["criterion"]):
            lines = f"\n  algorithm: {schema.spelling(label)}  # to use it\n  algorithm: none  # the criterion alone"
            raise document.error(at, f"this label is also the name of an algorithm. Add one of:{lines}")
    if not named or named == {"algorithm": "none"}:
        return None
    (kind, name), *others = named.items()
    cure = f". If it is an argument of {written.get('criterion')}, rename that" * schema.is_reference(
        written.get("criterion")
    )
    if others and kind == "algorithm" and others[0][0] == "estimator":
        problem = (
            "a method has an algorithm or an estimator. For the estimator's own argument, write estimator.algorithm"
        )
        raise document.error((*at, kind), problem)
    if others or not isinstance(name, str):
        raise document.error((*at, kind), f"must be one name: give each {kind} a method of its own{cure}")
    if kind != "algorithm" and "criterion" in written:
        own = cure or ". For the estimator's own argument, write estimator.criterion" * (kind == "estimator")
        raise document.error((*at, "criterion"), f"the {kind} has its own objective, with no criterion beside it{own}")
    name = schema.as_reference(name)
    if kind == "algorithm" and not schema.is_reference(name) and schema.spelling(name) not in schema.ALGORITHMS:
        valid = f"{choices(name, schema.ALGORITHMS)}, or your own as ./file.py:Name"
        raise document.error((*at, kind), f"unknown algorithm {name!r}: {valid}{cure}")
    return kind, name if schema.is_reference(name) else schema.spelling(name)


def _refuse_keys_of_networks(document: Document, label: str, keys: list[str]) -> None:
    for key in keys:
        if (section := key.partition(".")[0]) in (*_OF_NETWORKS, "after", "loss"):
            what = "is the same for all methods, and only measures" if section == "loss" else "does not apply to"
            own = f". If it is the estimator's own argument, write estimator.{key}" * ("." not in key)
            raise document.error(("methods", label, key), f"{section} {what} an estimator: remove it{own}")


def _after(document: Document, label: str, epochs: Any) -> int:
    if isinstance(epochs, int | float) and not isinstance(epochs, bool) and epochs >= 1 and epochs % 1 == 0:
        return int(epochs)
    problem = "give the epochs of plain training that come first, as in after: {epochs: 2}"
    raise document.error(("methods", label, "after"), f"{problem}. If it is an argument of your criterion, rename that")


def _check_keys(document: Document, at: Key, written: dict[str, Any], owners: tuple[str, ...] = ()) -> None:
    """`owners` may stand before a dot too."""
    for name, value in written.items():
        if value is None and name[:1].isdigit():
            raise document.error((*at, name), "a comma ends a value: write decimals with a point, as in 0.5")
        if "." in name and not recipes.is_recipe_key(name) and name.partition(".")[0] not in owners:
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
        own = {
            f"{label}-{domain}" if len(written) > 1 else domain: layers[index].overridden_by(
                {"dataset.test_domain": domain}, ("tasks", index) if document.data.get("tasks") else ()
            )
            for domain in document.domains.get(label, ())
        }
        for name in (own := own or {label: layers[index]}).keys() & found.keys():
            raise document.error(("tasks", index), f"another task is called {name!r}: give each a 'name' of its own")
        found |= own
    return found
