"""A user's data as the result of a Python function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from study.core.errors import InputError
from study.core.specification import Plugin
from study.data import calls, groups, named_arrays, npz
from study.data.examples import Array, Examples
from study.data.hugging_face.splits import by_name
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.data.streaming import items, scan

_NAMES = ("x_train", "y_train", "x_test", "y_test")
_FORMS = "return x, y; or (x_train, y_train), (x_test, y_test); or a dict with those names; or Datasets"


def read(plugin: Plugin, folder: Path | None, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    result = calls.call(plugin, folder, options)
    with_columns = by_name(result, options.function)
    if (datasets := with_columns or items.by_split(result, options.function)) is None:
        found = _arrays(result, given, options)
    else:
        for name, path in given.items():
            cure = f"return a Dataset called {name} too"
            raise InputError(f"{options.function} returns Datasets, so {name} cannot be the file {path}: {cure}")
        here = (folder or Path.cwd()).absolute()
        if with_columns:  # which the key `group` names
            from study.data.hugging_face_reader import read as read_columns

            return read_columns(datasets, plugin, here, options)
        found = scan.read(datasets, plugin, here, options)
    return groups.regrouped(found, options.group) if options.group else found


def _arrays(result: Any, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    named = _named(result, options)
    named |= named_arrays.indexes(named)
    flat = [name for name, value in named.items() if getattr(value, "ndim", isinstance(value, list)) == 1]
    layout = named_arrays.layout(list(named), flat, f"the result of {options.function}", _FORMS, options)
    if not options.rerun:
        named_arrays.require_same_rows({name: named[name] for name in layout.used}, options.function)

    def load(name: str) -> Array:
        return as_array(named[name], f"{options.function}: {name}")

    arrays = {name: load(name) for name in layout.used}
    require_room(sum(array.nbytes for array in arrays.values()), options.function, "return torch Datasets")
    loaded = layout.loaded(
        lambda name: arrays[name] if name in arrays else load(name),
        lambda name: named_arrays.columns_of(named[name]),
        options.function,
        options,
    )
    return npz.examples(loaded, given, options.function, options)


def _named(result: Any, options: ReadOptions) -> dict[str, Any]:
    if isinstance(result, Mapping):
        return {str(name): value for name, value in result.items() if value is not None}
    if not isinstance(result, tuple | list):
        given = "nothing" if result is None else f"a {type(result).__name__}"
    elif len(result) != 2:
        # Four arrays come in two common orders, and a guess between them could go unnoticed.
        given = f"{len(result)} values"
    elif all(isinstance(part, tuple | list) and len(part) == 2 for part in result):
        return dict(zip(_NAMES, (*result[0], *result[1]), strict=True))
    else:
        return dict(zip("xy", result, strict=True))
    raise InputError(f"{options.function} returned {given}: {_FORMS}")


def as_array(value: Any, place: str) -> Array:
    if isinstance(value, Mapping):
        raise InputError(f"{place} is a dict: return a torch Dataset whose items are (dict, label)")
    try:
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)
        if array.dtype == object:  # what pandas makes of text, and of columns of several types
            array = array.astype(str if all(isinstance(item, str) for item in array.flat) else float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{place} is no array of numbers or of text ({error}): convert it, and fill its gaps"
        ) from None
    return array
