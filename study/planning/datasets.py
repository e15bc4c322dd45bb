"""Reads each of a study's data sets once."""

import json
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from search_spaces import schema
from search_spaces.document import Document, Key
from search_spaces.recipes import Recipe
from search_spaces.validation import check
from study.core.errors import InputError
from study.core.specification import Data, digest
from study.core.splits import TRAIN, VAL
from study.data import channels, readers
from study.data.examples import Examples
from study.data.options import RULES, ReadOptions
from study.planning.binder import Binder

_SMALLEST_SUBSET = 10
_ONLY_FOR = dict.fromkeys(schema.TABLE_KEYS, ("table",)) | {
    "image_size": ("images",),
    "channels_last": ("npz",),
    "regression": ("table", "npz"),
}


class Datasets:
    """`examples` holds all that has been read, by `Data.key`."""

    def __init__(self, document: Document, binder: Binder) -> None:
        self.examples: dict[str, Examples] = {}
        self._document, self._binder = document, binder
        self._read: dict[str, Data] = {}

    def bind(self, recipe: Recipe) -> Data:
        dataset = recipe.dataset
        is_function = isinstance(dataset, schema.DataFunction)
        key = recipe.layers.place("dataset", "name" if is_function else "root" if dataset.name else "path")
        try:
            data = self._function(recipe, key) if is_function else self._files(recipe, key)
            if (known := json.dumps([data.name, data.path, data.parameters])) not in self._read:
                path = None if data.path is None else Path(data.path)
                examples = readers.read(data.name, path, ReadOptions(**data.parameters), data.plugin)
                self._read[known] = _described(data, examples)
                self.examples[self._read[known].key] = examples
        except InputError as error:
            raise self._document.error(key, str(error)) from None
        data = self._read[known]
        self._require_channels_first(recipe, data)
        return replace(data, treatment=self._treatment(recipe, len(self.examples[data.key].splits[TRAIN])))

    def further_splits(self) -> tuple[str, ...]:
        """Those that any of the data sets has."""
        return tuple(dict.fromkeys(name for data in self._read.values() for name in data.splits if name != VAL))

    def _require_channels_first(self, recipe: Recipe, data: Data) -> None:
        if not channels.may_be_last(data.name, data.input_shape, ReadOptions(**data.parameters)):
            return
        users = {name: name for name in ("flip", "crop", "normalize") if recipe.value(name)}
        if schema.MODELS.get(model := recipe.value("model")) is schema.Classifier:
            users["model"] = model
        for key, user in users.items():
            raise self._document.error(recipe.layers.place(key), channels.refusal(user, data.input_shape))

    def _files(self, recipe: Recipe, key: Key) -> Data:
        dataset = recipe.dataset
        assert isinstance(dataset, schema.DataFiles)
        parameters = _read_options(dataset)
        if dataset.name is not None:
            root = None if dataset.root is None else str(self._document.path(key, dataset.root))
            return Data(name=dataset.name, fingerprint="", path=root, parameters=parameters)
        path = self._document.path(key, str(dataset.path))
        kind = readers.kind(path)
        for name in parameters:
            if kind not in _ONLY_FOR.get(name, (kind,)):
                raise self._document.error(
                    recipe.layers.place("dataset", name), f"{name} does not apply to {dataset.path}: remove it"
                )
        if dataset.test is not None:
            test = self._document.path(recipe.layers.place("dataset", "test"), dataset.test)
            if test == path:
                raise InputError("test names the training data itself: remove it, and a fifth is held out")
            parameters["test"] = os.path.relpath(test, path.parent)
        return Data(name=kind, fingerprint="", path=str(path), parameters=parameters, rules=RULES)

    def _function(self, recipe: Recipe, key: Key) -> Data:
        dataset = recipe.dataset
        written, reference = dict(dataset.model_extra or {}), str(dataset.name)
        ours = {
            name: written.pop(name)
            for name in schema.Layout.model_fields
            if name in written and not self._binder.takes(reference, name, key)
        }
        layout = check(self._document, schema.Layout, ours, lambda at: recipe.layers.place("dataset", *at))
        bound = self._binder.function(reference, written, lambda name: recipe.layers.place("dataset", name or "name"))
        # Only what the file wrote. The function's defaults are not stored, because JSON would change some.
        arguments = {name: bound.component.parameters[name] for name in written}
        parameters = _read_options(dataset) | _read_options(layout)
        return Data(
            name=readers.FUNCTION,
            fingerprint="",
            path=str(self._document.path(key, ".")),
            parameters=parameters | {readers.FUNCTION: reference, "arguments": arguments},
            rules=RULES,
            plugin=bound.plugins[reference],
        )

    def _treatment(self, recipe: Recipe, rows: int) -> dict[str, Any]:
        """Leaves out keys that have no effect, so that two spellings of one condition are one training."""
        treatment = recipe.dataset.model_dump(include=set(schema.Conditions.model_fields), exclude_defaults=True)
        subset = treatment.pop("subset", 1)
        count = round(subset * rows if subset <= 1 else subset)
        if count != rows:
            if not _SMALLEST_SUBSET <= count < rows:
                problem = f"that is {count:,} examples: ask for {_SMALLEST_SUBSET} to {rows:,}, which is all there are"
                raise self._document.error(recipe.layers.place("dataset", "subset"), problem)
            treatment["subset"] = count
        if "imbalance" not in treatment:
            treatment.pop("imbalance_profile", None)
            if "label_noise" not in treatment:
                treatment.pop("clean_validation", None)
        return treatment


def _described(data: Data, examples: Examples) -> Data:
    splits, groups = examples.split_fingerprints(), examples.group_fingerprints()
    return replace(
        data,
        fingerprint=examples.fingerprint(),
        input_shape=list(examples.input_shape),
        outputs=examples.outputs,
        splits=splits,
        groups=groups,
        variant=digest([splits, groups, examples.groups]) if splits or groups else "",
    )


def _read_options(dataset: schema.Section) -> dict[str, Any]:
    declared = {field.name for field in fields(ReadOptions)} & set(type(dataset).model_fields)
    return dataset.model_dump(include=declared, exclude_defaults=True)
