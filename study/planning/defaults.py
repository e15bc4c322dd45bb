"""The defaults that suit the data. They are filled in once it is read, as if the study file had them.

Classes of images keep the protocol of Holland (2024), which is the schema's own defaults.
"""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
import yaml

from search_spaces import recipes, schema
from search_spaces.document import Document
from search_spaces.expansion import Point
from search_spaces.loader import SearchSpace
from study.core.specification import Data, Specification
from study.core.splits import TRAIN
from study.data.examples import Examples
from study.learners import components
from study.planning.datasets import BoundData
from study.planning.identity import BoundComponent

_FLAT_IMAGES = ("digits",)
_HIDDEN = [256, 256]
_SMALL_STEP = 0.01  # for SGD, which diverges on squared errors at the paper's 0.1, and for Adam on a linear model
_STEPS, _FEWEST_EPOCHS = 5000, 10  # a large table gets as many epochs as make so many steps, in tens
_ROWS_SEEN = 1000
log = logging.getLogger(__name__)


class Bound(Protocol):
    """A setting whose data has been read."""

    @property
    def point(self) -> Point: ...

    @property
    def data(self) -> BoundData: ...


def is_table(data: Data) -> bool:
    """Whether each example is a row of numbers. Built-in images are not, even where their pixels are in a row."""
    return len(data.input_shape) == 1 and not data.inputs and data.name not in _FLAT_IMAGES


class Defaults:
    def __init__(self, document: Document, examples: Mapping[str, Examples]) -> None:
        self._document, self._examples = document, examples
        self._recipes: dict[recipes.Recipe, recipes.Recipe] = {}

    def filled(self, point: Point, parts: Mapping[str, BoundComponent], bound: BoundData) -> Point:
        """The point with its data's defaults, or the same point if these are the paper's."""
        data, recipe = bound.first, point.recipe
        if not (_has_own_defaults(data) or _is_pretrained(recipe)):
            return point
        if recipe not in self._recipes:  # the settings of a grid share their recipe
            keys = _optimizer(recipe) if _has_own_defaults(data) else {}
            if _is_pretrained(recipe) and self._examples[data.key].splits[TRAIN].x.dtype == np.uint8:
                keys["normalize"] = "imagenet"  # which torchvision's weights expect
            if is_table(data):
                keys |= {} if "model.name" in recipe.layers.values else _model(data)
                keys |= {} if _looks_up_inputs(parts, data, self._examples[data.key]) else {"normalize": True}
            # A user's loss may need the labels as they are, as a Poisson loss needs counts.
            if data.regression and not isinstance(recipe.loss, schema.Plugged):
                keys["normalize_labels"] = True
            self._recipes[recipe] = recipes.resolve(self._document, recipe.layers, keys)
        return replace(point, recipe=self._recipes[recipe])


def for_the_study(space: SearchSpace, bound: Sequence[Bound], examples: Mapping[str, Examples]) -> SearchSpace:
    """With the number of epochs and the epoch to select, which all tasks share. It says which defaults were taken."""
    file, taken = space.file, dict[str, Any]()
    if any(_has_own_defaults(each.data.first) for each in bound):
        if "epochs" not in file.model_fields_set:
            taken["epochs"] = max(_epochs(each, examples, file.epochs) for each in bound)
            file = file.model_copy(update=taken)
        if "epoch" not in file.select.model_fields_set:
            select = {"epoch": "best"}
            # On a small table, many epochs and settings are equally accurate. The first of them is hardly trained.
            if not file.select.metric and not any(each.data.shared.regression for each in bound):
                ties = ["prefer_epoch", *(["prefer"] if all(map(_has_one_loss, bound)) else [])]
                select |= {key: "val_loss" for key in ties if key not in file.select.model_fields_set}
            taken |= {f"select.{key}": value for key, value in select.items()}
            file = file.model_copy(update={"select": file.select.model_copy(update=select)})
    by_task: dict[str, dict[str, Any]] = {}
    networks = sorted(bound, key=lambda each: (each.point.trainer or ("",))[0] == "estimator")  # which speak first
    for each in {each.point.recipe: each for each in networks}.values():
        keys = by_task.setdefault(each.point.task, {})
        sections = {key.partition(".")[0] for key in keys}  # the first method to leave a section out speaks for all
        keys |= {key: value for key, value in _taken(each).items() if key.partition(".")[0] not in sections}
    alike: dict[str, list[str]] = {}
    for task, keys in by_task.items():
        alike.setdefault(", ".join(as_lines(keys | taken)), []).append(task)
    for lines, tasks in alike.items():
        if lines:
            log.info("%s take%s these defaults: %s", ", ".join(tasks), "" if tasks[1:] else "s", lines)
    return replace(space, file=file)


def as_lines(keys: Mapping[str, Any]) -> list[str]:
    """Dotted keys as the top of a study file has them, such as `optimizer: {name: adam, lr: 0.001}`."""
    nested: dict[str, Any] = {}
    for key, value in keys.items():
        section, _, name = key.partition(".")
        nested[section] = nested.get(section, {}) | {name: value} if name else value
    dump = (yaml.safe_dump({k: v}, default_flow_style=True, sort_keys=False, width=1000) for k, v in nested.items())
    return [text.strip()[1:-1] for text in dump]


def _has_own_defaults(data: Data) -> bool:
    return is_table(data) or data.regression


def _is_pretrained(recipe: recipes.Recipe) -> bool:
    return isinstance(recipe.model, schema.Classifier) and bool(recipe.model.pretrained)


def _model(data: Data) -> dict[str, Any]:
    """Batch normalisation adds noise to the outputs. That helps to tell classes, and spoils a precise quantity."""
    return {"model.name": "plain_mlp" if data.regression else "mlp", "model.hidden": _HIDDEN}


def _optimizer(recipe: recipes.Recipe) -> dict[str, Any]:
    if isinstance(recipe.optimizer, schema.Plugged):  # which has defaults of its own
        return {}
    written = recipe.layers
    name = schema.spelling(written.values.get("optimizer.name")) or recipes.implied_optimizer(written) or "adam"
    is_slower = name in ("sgd", "sam") or recipe.value("model") == "linear"
    return {"optimizer.name": name} | ({"optimizer.lr": _SMALL_STEP} if is_slower else {})


def _looks_up_inputs(parts: Mapping[str, BoundComponent], data: Data, examples: Examples) -> bool:
    """Whether a user's model has an embedding, whose inputs are codes that must not be standardised."""
    x, model = examples.splits[TRAIN].x, parts["model"]
    if not model.plugins or (examples.stream is None and not (x[:_ROWS_SEEN] % 1 == 0).all(0).any()):
        return False
    named: dict[str, Any] = {name: part.component for name, part in parts.items()}
    with contextlib.suppress(Exception), torch.random.fork_rng(devices=[]):  # the trial step reports any error
        specification = Specification(data=data, **named, plugins=model.plugins)
        built = components.model(specification, examples.input_shape, examples.outputs)
        return any(isinstance(each, torch.nn.Embedding | torch.nn.EmbeddingBag) for each in built.modules())
    return False


def _epochs(bound: Bound, examples: Mapping[str, Examples], most: int) -> int:
    data, size = bound.data.first, bound.point.recipe.steps.batch_size
    if not is_table(data) or not isinstance(size, int):
        return most
    steps = math.ceil(data.treatment.get("subset", len(examples[data.key].splits[TRAIN])) / size)
    return min(most, _FEWEST_EPOCHS * math.ceil(_STEPS / steps / _FEWEST_EPOCHS))


def _has_one_loss(bound: Bound) -> bool:
    """Whether the validation losses of the method's settings are certain to be comparable."""
    return not any(key.partition(".")[0] in ("loss", "dataset") for key in bound.point.keys)


def _taken(bound: Bound) -> dict[str, Any]:
    recipe, data = bound.point.recipe, bound.data.first
    keys = [key for key in ("normalize", "normalize_labels") if recipe.value(key)]
    if is_table(data) and "model.name" not in recipe.layers.values:
        keys += ["model.name", "model.hidden"]
    if _has_own_defaults(data):
        keys += ["optimizer.name", "optimizer.lr", "batch_size"]
    return {key: recipe.value(key) for key in keys if key not in recipe.layers.values and recipe.value(key) is not None}
