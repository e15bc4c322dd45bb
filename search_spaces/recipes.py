"""Overrides the file's keys with a task's keys and then a method's, and checks the result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from search_spaces import schema
from search_spaces.document import Document, Key, choices
from search_spaces.validation import check

_FUNCTION = re.compile(r".+\.py(:.*)?|[A-Za-z_][\w.]+:[\w.]+")
_PATH = re.compile(r".*[/\\].*|.+\.[A-Za-z]\w*")
_OTHERS = {"optimizer": ", or any class, as in torch.optim:RMSprop or ./file.py:Name"}
_AVERAGE = "average."  # begins the dotted form of its one key


@dataclass
class Layers:
    """Recipe keys in dotted form (`optimizer.lr`), each with its value and the place in the file that set it last."""

    values: dict[str, Any] = field(default_factory=dict)
    places: dict[str, Key] = field(default_factory=dict)

    def overridden_by(self, written: Mapping[str, Any], at: Key) -> "Layers":
        """A copy in which `written` overrides these keys. A section in `written` replaces the whole earlier section."""
        layers = Layers(dict(self.values), dict(self.places))
        for name, value in written.items():
            layers.places[name] = (*at, name)
            if name.startswith(_AVERAGE):
                layers.values["average"] = {name.removeprefix(_AVERAGE): value}
                layers.places["average"] = (*at, name)
                continue
            if name not in schema.NAMED_SECTIONS:
                layers.values[name] = value
                continue
            layers.values = {key: kept for key, kept in layers.values.items() if not key.startswith(f"{name}.")}
            for key, item in _section_keys(name, value).items():
                layers.values[f"{name}.{key}"] = item
                layers.places[f"{name}.{key}"] = (*at, name, key) if isinstance(value, dict) else (*at, name)
        return layers

    def section(self, name: str) -> dict[str, Any]:
        return {key.partition(".")[2]: value for key, value in self.values.items() if key.startswith(f"{name}.")}

    def place(self, *key: str | int) -> Key:
        """The place in the file that set this key, or else the place of its section."""
        return self.places.get(".".join(map(str, key[:2]))) or self.places.get(str(key[0])) or key


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a training needs besides its criterion and seed. `layers` has only the keys that were written."""

    dataset: schema.Dataset
    model: schema.Section
    loss: schema.Section
    optimizer: schema.Section
    steps: schema.Steps
    layers: Layers

    def value(self, dotted: str) -> Any:
        """The checked value of a key such as `optimizer.lr`."""
        section, _, name = dotted.partition(".")
        if section not in schema.NAMED_SECTIONS:
            return getattr(self.steps, section)[name] if name else getattr(self.steps, dotted)
        part = getattr(self, section).model_dump()
        return part.get(name) if name else part["name"] or part["path"]


def is_recipe_key(name: str) -> bool:
    section, dot, _ = name.partition(".")
    return section in (*schema.NAMED_SECTIONS, "average") if dot else name in schema.Recipe.model_fields


def resolve(document: Document, written: Layers, defaults: Mapping[str, Any] = {}) -> Recipe:
    """`defaults` has dotted keys, which go before the schema's own defaults."""
    layers = Layers({**defaults, **written.values}, written.places)

    def checked(name: str, chosen: type[schema.Section]) -> Any:
        return check(document, chosen, layers.section(name), lambda key: layers.place(name, *key))

    if not layers.section("dataset"):
        raise document.error(layers.place("dataset"), "no data set is given: add a line such as 'dataset: digits'")
    single = {name: value for name, value in layers.values.items() if "." not in name}
    is_function = _FUNCTION.fullmatch(str(layers.values.get("dataset.name")))
    dataset = checked("dataset", schema.DataFunction if is_function else schema.DataFiles)
    if dataset.regression and "loss.name" not in layers.values:
        layers = Layers({"loss.name": next(iter(schema.REGRESSION_LOSSES))} | layers.values, layers.places)
    loss = _schema_of(document, layers, "loss", schema.LOSSES)
    if loss is not schema.Plugged and (loss in schema.REGRESSION_LOSSES.values()) != dataset.regression:
        problem = (
            f"this loss is for classes: regression takes {', '.join(schema.REGRESSION_LOSSES)}, or your own"
            if dataset.regression
            else "this loss is for regression: add regression: true to the dataset"
        )
        raise document.error(layers.place("loss", "name"), problem)
    if "model.name" not in layers.values:
        layers = Layers({"model.name": schema.default_model(dataset.name)} | layers.values, layers.places)
    if "optimizer.name" not in layers.values and (implied := implied_optimizer(layers)):
        layers = Layers({"optimizer.name": implied} | layers.values, layers.places)
    if "optimizer.name" in layers.values:
        named = {"optimizer.name": schema.as_reference(layers.values["optimizer.name"])}
        layers = Layers(layers.values | named, layers.places)
    steps = check(document, schema.Steps, single, lambda key: layers.place(*key))
    if steps.normalize_labels and not dataset.regression:
        cure = "add regression: true to the dataset, or set it only in the tasks that are regression"
        raise document.error(layers.place("normalize_labels"), f"these labels are classes: {cure}")
    return Recipe(
        dataset=dataset,
        loss=checked("loss", loss),
        model=checked("model", _schema_of(document, layers, "model", schema.MODELS)),
        optimizer=checked("optimizer", _schema_of(document, layers, "optimizer", schema.OPTIMIZERS)),
        steps=steps,
        layers=written,
    )


def implied_optimizer(layers: Layers) -> str | None:
    """The optimizer that has a key that was written, such as `momentum`, if the other usual one lacks it."""
    sgd, adam = (schema.OPTIMIZERS[name].model_fields.keys() for name in ("sgd", "adam"))
    keys = layers.section("optimizer").keys()
    return "sgd" if keys & (sgd - adam) else "adam" if keys & (adam - sgd) else None


def _section_keys(section: str, value: Any) -> dict[str, Any]:
    keys = value if isinstance(value, dict) else {} if value is None else {"name": value}
    name = str(keys.get("name"))
    if section == "dataset" and "path" not in keys and _PATH.fullmatch(name) and not _FUNCTION.fullmatch(name):
        return {"path" if key == "name" else key: item for key, item in keys.items()}
    return keys


def _schema_of(
    document: Document, layers: Layers, section: str, known: Mapping[str, type[schema.Section]]
) -> type[schema.Section]:
    name = layers.section(section).get("name", next(iter(known)))
    if schema.is_reference(name):
        return schema.Plugged
    if not isinstance(name, str) or schema.spelling(name) not in known:
        valid = choices(name, known) + _OTHERS.get(section, ", or your own as ./file.py:name")
        raise document.error(layers.place(section, "name"), f"unknown {section} {name!r}: {valid}")
    return known[schema.spelling(name)]
