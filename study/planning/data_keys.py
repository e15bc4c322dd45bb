"""From a recipe's `dataset` to a `Data` that has not been read yet: its paths are resolved, and its code is bound."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from search_spaces import schema
from search_spaces.document import Document, Key
from search_spaces.recipes import Recipe
from search_spaces.validation import check
from study.core.errors import choices
from study.core.specification import Data
from study.core.splits import TEST, TRAIN, VAL, role
from study.data import built_in, corruptions, readers
from study.data.options import ReadOptions
from study.planning.binder import Binder

_ONLY_FOR = {
    **dict.fromkeys(schema.TABLE_KEYS, ("table",)),
    **dict.fromkeys(schema.IMAGE_KEYS, ("images",)),
    **dict.fromkeys(("encoding", "recode", "split_column", "split_values"), ("table", "images")),
    "label": ("table", "images", "arrow"),
    "metadata": ("table", "images"),
    "numeric": ("table", "npz"),
    "channels_last": ("npz",),
    "regression": ("table", "npz", "arrow"),
}


@dataclass(frozen=True)
class DataKeys:
    recipe: Recipe
    document: Document
    binder: Binder

    @property
    def key(self) -> Key:
        """The place of what names the data."""
        dataset = self.recipe.dataset
        is_function = isinstance(dataset, schema.DataFunction)
        return self.place("name" if is_function else "root" if dataset.name else "path")

    @property
    def _is_built_in(self) -> bool:
        return isinstance(self.recipe.dataset, schema.DataFiles) and self.recipe.dataset.name is not None

    def place(self, name: str) -> Key:
        return self.recipe.layers.place("dataset", name)

    def bound(self) -> tuple[Data, float | None]:
        """The data, and the share that each seed validates on, if the file gives one."""
        dataset = self.recipe.dataset
        data, layout = (self._files(dataset), dataset) if isinstance(dataset, schema.DataFiles) else self._function()
        parameters = data.parameters | _read_options(layout, schema.Layout)
        if "regression" in dataset.model_fields_set and dataset.name not in schema.DATASETS:
            parameters["regression"] = dataset.regression  # false is not the same as saying nothing
        share = parameters.pop("validation") if isinstance(layout.validation, float) else None
        return self._with_corruptions(self._with_paths(replace(data, parameters=parameters))), share

    def _files(self, dataset: schema.DataFiles) -> Data:
        parameters = _read_options(dataset, schema.DataFiles)
        if dataset.name is not None:
            root = None if dataset.root is None else str(self.document.path(self.key, dataset.root))
            parameters |= {"per_seed": True} if dataset.name in built_in.BY_SEED else {}
            return Data(name=dataset.name, fingerprint="", path=root, parameters=parameters)
        path = self.document.path(self.key, str(dataset.path))
        kind = readers.kind(path)
        for name in parameters:
            if kind not in _ONLY_FOR.get(name, (kind,)):
                raise self.document.error(self.place(name), f"{name} does not apply to {dataset.path}: remove it")
        return Data(name=kind, fingerprint="", path=str(path), parameters=parameters)

    def _function(self) -> tuple[Data, schema.Layout]:
        dataset = self.recipe.dataset
        written, reference = dict(dataset.model_extra or {}), str(dataset.name)
        ours = {name: written.pop(name) for name in schema.Layout.model_fields if name in written}
        self.binder.refuse_clashes(reference, ours, lambda name: self.place(name or "name"))
        layout = check(self.document, schema.Layout, ours, lambda at: self.place(str(at[0])))
        if layout.per_seed and not self.binder.takes(reference, "seed", self.key):
            raise self.document.error(self.place("per_seed"), f"{reference} has no argument seed: give it one")
        supplied = ("seed",) if layout.per_seed else ()
        bound = self.binder.function(reference, written, lambda name: self.place(name or "name"), supplied)
        # Only what the file wrote. The function's defaults are not stored, because JSON would change some.
        arguments = {name: bound.component.parameters[name] for name in written}
        data = Data(
            name=readers.FUNCTION,
            fingerprint="",
            path=str(self.document.functions_folder or self.document.path(self.key, ".")),
            parameters=_read_options(dataset, schema.DataFunction)
            | {readers.FUNCTION: reference, "arguments": arguments},
            plugin=bound.plugins[reference],
        )
        return data, layout

    def _with_paths(self, data: Data) -> Data:
        """Paths become relative to the user's data, so that all can move together."""
        parameters, own = dict(data.parameters), Path(data.path) if data.path and not self._is_built_in else None
        folder = own if own is None or own.is_dir() else own.parent
        taken = {own: TRAIN} if own and data.plugin is None else {}

        def stored(written: str, key: Key, split: str | None, start: Path | None = folder) -> str:
            path = self.document.path(key, written)
            if not path.exists():
                raise self.document.error(key, f"{path} does not exist: a path is relative to the study file")
            if split is not None and role(other := taken.setdefault(path, split)) != role(split):
                whose = "the training data itself" if other == TRAIN else f"the data of {other} too"
                cure = "remove it, and a fifth is held out" if split == TEST else "give each split its own examples"
                raise self.document.error(key, f"this names {whose}: {cure}")
            return str(path) if start is None else os.path.relpath(path, start)

        if own is not None and TEST in parameters:
            parameters[TEST] = stored(parameters[TEST], self.place(TEST), TEST, own.parent)
        if "validation" in parameters:
            parameters["validation"] = stored(parameters["validation"], self.place("validation"), VAL)
        if "metadata" in parameters:
            parameters["metadata"] = [stored(each, self.place("metadata"), None) for each in parameters["metadata"]]
        if "splits" in parameters:
            parameters["splits"] = {
                name: {"path": stored(keys["path"], self._split_place(name), name)} if list(keys) == ["path"] else keys
                for name, keys in parameters["splits"].items()
            }
        return replace(data, parameters=parameters)

    def _with_corruptions(self, data: Data) -> Data:
        splits, plugins = dict(data.parameters.get("splits", {})), {}
        for name, (reference, _) in data.corruptions.items():
            at, written = self._split_place(name), {k: v for k, v in splits[name].items() if k != "corruption"}
            if schema.is_reference(reference):
                bound = self.binder.corruption(reference, written, lambda _, at=at: at)  # type: ignore[misc]
                plugins[reference] = bound.plugins[reference]
                splits[name] = {"corruption": reference} | {key: bound.component.parameters[key] for key in written}
            elif (kind := schema.spelling(reference)) not in corruptions.BUILT_IN:
                valid = f"{choices(reference, corruptions.BUILT_IN)}, or your own as ./file.py:name"
                raise self.document.error(at, f"unknown corruption {reference!r}: {valid}")
            elif list(written) != ["severity"] or str(written["severity"]) not in map(str, corruptions.SEVERITIES):
                raise self.document.error(
                    at, f"{kind} takes a severity from 1 to 5, as in severity: 3, and no other key"
                )
            else:
                splits[name] = {"corruption": kind, "severity": int(written["severity"])}
        return (
            replace(data, parameters=data.parameters | {"splits": splits}, corruption_plugins=plugins)
            if splits
            else data
        )

    def _split_place(self, name: str) -> Key:
        return (*self.place("splits"), name)


def _read_options(section: schema.Section, keys: type[schema.Section]) -> dict[str, Any]:
    declared = {field.name for field in fields(ReadOptions)} & set(keys.model_fields)
    return section.model_dump(include=declared, exclude_defaults=True)
