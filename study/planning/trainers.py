"""Binds what a method names in place of the plain step: an algorithm, an estimator or a learner."""

import contextlib
import inspect
import types
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from criteria import registry
from criteria.base import ParameterError
from search_spaces import schema
from search_spaces.document import Document, Key
from search_spaces.expansion import Point
from study import plugins
from study.core.errors import choices
from study.core.specification import EPOCHS, FIRST, VALIDATION, Component
from study.core.splits import GROUPS
from study.learners import algorithms, estimators
from study.learners.algorithm import Algorithm, defines
from study.learners.algorithms import convex
from study.learners.learner import Learner
from study.planning.binder import Binder
from study.planning.identity import BoundComponent

FIRST_EPOCHS = "first_epochs"  # an algorithm's argument that stands for `after`
MEAN = BoundComponent(Component("mean"), {}, is_mean=True)
_NONE = BoundComponent(Component("none"), {})
_USES = {GROUPS: GROUPS, "num_groups": GROUPS, VALIDATION: VALIDATION, FIRST: FIRST, EPOCHS: EPOCHS}


def bound(point: Point, binder: Binder, document: Document) -> dict[str, BoundComponent]:
    """The method's criterion and its trainer, if any. An estimator also has the model and optimizer "none"."""
    at = ("methods", point.method)
    if point.trainer is None:
        return {"criterion": binder.criterion(point.criterion, point.parameters, at)}
    kind, name = point.trainer
    if kind == "algorithm":
        return _algorithm(point, name, binder, document)
    locate = _locator(point, kind)
    written = {key.removeprefix(f"{kind}."): value for key, value in point.parameters.items()}
    made = binder.load(name, locate(None)) if schema.is_reference(name) else None
    if kind == "learner":
        if not (isinstance(made, type) and issubclass(made, Learner)):
            raise document.error(locate(None), f"{name} must name a subclass of Learner")
        return {kind: binder.bind(name, made.setup, written, locate, ("self",))[0], "criterion": MEAN}
    if not callable(made):
        raise document.error(locate(None), "name a class, as in sklearn.ensemble:RandomForestClassifier")
    for key in written.keys() & estimators.SUPPLIED.keys():
        raise document.error(locate(key), f"the study gives {key} {estimators.SUPPLIED[key]}: remove it")
    if written and (known := _known_keys(made)):
        for key in (each for each in written if each not in known):
            raise document.error(locate(key), f"{name} has no argument {key!r}: {choices(key, known)}")
    supplied = tuple(estimators.SUPPLIED.keys() & inspect.signature(made).parameters.keys())
    estimator = binder.bind(name, made, written, locate, supplied)[0]
    # A library's defaults are its own business, and some are numbers that it would not take from a file.
    component = Component(
        name, {key: _as_written(written[key], estimator.component.parameters[key]) for key in written}
    )
    return {kind: replace(estimator, component=component), "criterion": MEAN, "model": _NONE, "optimizer": _NONE}


def _as_written(written: Any, converted: Any) -> Any:
    """To scikit-learn, max_features: 1 is one feature, and 1.0 is all of them."""
    return written if isinstance(written, int | float) else converted


def _known_keys(made: Any) -> list[str]:
    """XGBoost's and LightGBM's constructors take any keyword, and would ignore a misspelt one."""
    if hasattr(made, "get_params") and inspect.getfullargspec(made).varkw:
        with contextlib.suppress(Exception):
            return [key for key in made().get_params() if key not in estimators.SUPPLIED]
    return []


def _algorithm(point: Point, name: str, binder: Binder, document: Document) -> dict[str, BoundComponent]:
    at, locate = ("methods", point.method), _locator(point, "algorithm")
    if schema.is_reference(name):
        kind = binder.load(name, locate(None))
        if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
            raise document.error(locate(None), f"{name} must be a subclass of study.Algorithm")
        if not any(defines(kind, method) for method in ("update", "train_epoch", "fit")):
            raise document.error(locate(None), f"{name} must define update(self, batch)")
        binder.refuse_clashes(name, point.own_keys, lambda key: (*at, key or "algorithm"))
    elif (kind := algorithms.BUILT_IN.get(name)) is None:
        valid = f"{choices(name, algorithms.BUILT_IN)}, or your own as ./file.py:Name"
        raise document.error(locate(None), f"unknown algorithm {name!r}: {valid}")
    if issubclass(kind, convex.Convex):
        for key in point.recipe.steps.model_dump(include={"balance", "crop", "flip"}, exclude_defaults=True):
            off = str(getattr(schema.Steps(), key)).lower()
            raise document.error(at, f"{name} takes the training examples as they are: give it {key}: {off}")
    criterion = point.criterion
    if criterion == point.method and schema.spelling(criterion) not in registry.names():
        criterion = "mean"
    of_criterion = binder.load(criterion, at) if schema.is_reference(criterion) else None
    with contextlib.suppress(ValueError):  # an unknown name, which binding it reports
        of_criterion = of_criterion or registry.lookup(criterion)
    takes = {"algorithm": _arguments(kind), "criterion": _arguments(of_criterion)}
    keys: dict[str, dict[str, Any]] = {"algorithm": {}, "criterion": {}}
    for key, value in point.parameters.items():
        owner, _, short = key.rpartition(".")
        owners = [owner] if owner else [each for each in takes if key in takes[each]] or ["algorithm"]
        if len(owners) > 1:
            cure = f"write algorithm.{key} or criterion.{key}"
            raise document.error((*at, key), f"both {name} and {criterion} have an argument {key}: {cure}")
        keys[owners[0]][short] = value
    algorithm, arguments = binder.bind(name, kind, keys["algorithm"], locate)
    try:
        kind(**arguments)
    except ParameterError as error:
        raise document.error(locate(error.parameter), str(error)) from None
    except Exception as error:
        raise document.error(locate(None), plugins.explain(error, algorithm.plugins.values())) from None
    first_epochs = algorithm.component.parameters.get(FIRST_EPOCHS)
    if first_epochs is not None and not (isinstance(first_epochs, int) and first_epochs > 0):
        raise document.error(locate(FIRST_EPOCHS), f"must be a whole number from 1, not {first_epochs!r}")
    if FIRST_EPOCHS in keys["algorithm"] and point.after:
        raise document.error((*at, "after"), f"{FIRST_EPOCHS} says the same: remove one")
    uses = {*_read_by(kind)} if kind.uses is None else {kind.uses} if isinstance(kind.uses, str) else {*kind.uses}
    for unknown in uses - _USES.keys():
        raise document.error(locate(None), f"its uses cannot have {unknown!r}: {choices(unknown, {*_USES.values()})}")
    options = {"uses": sorted({_USES[each] for each in uses}), "predicts": defines(kind, "predict")}
    return {
        "algorithm": replace(algorithm, options=options),
        "criterion": binder.criterion(criterion, keys["criterion"], at),
    }


def _locator(point: Point, kind: str) -> Any:
    def locate(key: str | None) -> Key:
        dotted = f"{kind}.{key}"
        return "methods", point.method, kind if key is None else dotted if dotted in point.parameters else key

    return locate


def _arguments(kind: Any) -> set[str]:
    return set(inspect.signature(kind).parameters) if callable(kind) else set()


def _read_by(kind: type) -> Iterator[str]:
    """The names among `_USES` in its methods, and in the functions of its files that those call."""
    classes = (each for each in kind.__mro__ if issubclass(each, Algorithm) and each is not Algorithm)
    waiting = [getattr(value, "fget", value) for each in classes for value in vars(each).values()]
    seen = set()
    while waiting:
        function = getattr(each := waiting.pop(), "__func__", each)
        if isinstance(function, types.FunctionType) and (function := inspect.unwrap(function)) not in seen:
            seen.add(function)
            names = set(_names(function.__code__))
            yield from names & _USES.keys()
            called = map(function.__globals__.get, names)
            package = function.__module__.partition(".")[0]
            waiting += [each for each in called if str(getattr(each, "__module__", "")).partition(".")[0] == package]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, types.CodeType) else ()
