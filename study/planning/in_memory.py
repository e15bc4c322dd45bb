"""Puts text in the place of the code and data that a study is given as Python objects."""

import hashlib
import inspect
import io
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from search_spaces.schema import DataFiles
from study.core.errors import InputError
from study.data.hugging_face import files, splits
from study.store import inputs

Words = tuple[str, ...]  # a key, with dotted names taken apart
_ARRAY = re.compile(r"[xyg](_\w+)?", re.IGNORECASE)
_DATA_FORMS = "give a DataFrame; (x, y); ((x_train, y_train), (x_test, y_test)); or a dict with those names"


class Objects:
    """`code` has each function or class by its reference, and `files` the content of each data file by its path."""

    def __init__(self) -> None:
        self.code: dict[str, Any] = {}
        self.files: dict[str, bytes] = {}

    def replaced(self, value: Any, key: Words = ()) -> Any:
        if key[-1:] == ("dataset",):
            value = splits.as_keys(value, ".".join(key))
        if _takes_data(key) and (file := self._data(value, key)) is not None:
            return file
        if isinstance(value, Mapping):
            is_of_a_function = key[-1:] == ("dataset",) and "name" in value  # then these are its own arguments
            return {
                name: item
                if is_of_a_function and name in ("path", "test")
                else self.replaced(item, (*key, *str(name).split(".")))
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.replaced(item, key) for item in value]
        is_plain = value is None or isinstance(value, str | int | float | range | os.PathLike)
        if is_plain or (hasattr(value, "tolist") and not inspect.isclass(value)):
            return value
        reference = self._reference(value, key)
        is_method = len(key) == 2 and key[0] in ("methods", "risks")
        return {_key_of(value): reference} if is_method else reference

    def _reference(self, value: Any, key: Words) -> str:
        from study.plugins import definitions

        if callable(value) and (place := definitions.home(value)):
            self.code[":".join(place)] = value
            return ":".join(place)
        if not definitions.is_code(value):
            cure = "give its class, or a function that makes it, and write the arguments as keys beside that"
            if isinstance(value, pd.DataFrame):
                cure = "a DataFrame goes under dataset, or under its path, test, validation or splits"
            raise InputError(f"{'.'.join(key)}: this {type(value).__name__} cannot be a value in a study: {cure}")
        name = value.__name__ if value.__name__.isidentifier() else "function"
        names = (f"__main__{number if number > 1 else ''}:{name}" for number in range(1, len(self.code) + 2))
        return next(each for each in names if self.code.setdefault(each, value) is value)

    def _data(self, value: Any, key: Words) -> Any:
        """None if the value is no data."""
        if isinstance(value, pd.DataFrame):
            return self._file(key, ".parquet", _parquet(value, key))
        if splits.is_dataset(value):
            return self._file(key, *files.written(value, ".".join(key)))
        if isinstance(value, Mapping) and not value.keys() & {"name", "path", "corruption"}:
            arrays = {name: each for name, each in value.items() if _ARRAY.fullmatch(str(name))}
            arrays |= {name: each for name, each in value.items() if arrays and _is_beside(name, each)}
            rest = {name: each for name, each in value.items() if name not in arrays}
            file = self._file(key, ".npz", _npz(arrays, key)) if arrays else None
            return {"path": file} | self.replaced(rest, key) if file and rest else file
        if _is_pair(value):
            return self._data(dict(zip("xy", value, strict=True)), key)
        if isinstance(value, tuple | list) and len(value) == 2 and all(map(_is_pair, value)):
            return self._data(
                dict(zip(("x_train", "y_train", "x_test", "y_test"), (*value[0], *value[1]), strict=True)), key
            )
        items = value if isinstance(value, tuple | list) else [value]
        if any(getattr(item, "ndim", 0) and not isinstance(item, pd.DataFrame) for item in items):
            raise InputError(f"{'.'.join(key)}: it is not clear which are the inputs and the labels: {_DATA_FORMS}")
        return None

    def _file(self, key: Words, ending: str, content: bytes) -> str:
        # The file's own name becomes that of its task, so the hash is in the folder's.
        stem = key[-1] if key[-1] not in ("dataset", "path") and key[-1].isidentifier() else "data"
        name = f"{inputs.FOLDER}/{hashlib.sha256(content).hexdigest()[:16]}/{stem}{ending}"
        self.files[name] = content
        return name


def _key_of(code: Any) -> str:
    """For a method that is given as a class alone."""
    if hasattr(code, "train_epoch"):
        return "algorithm"
    return "estimator" if hasattr(code, "fit") else "criterion"


def _takes_data(key: Words) -> bool:
    match key:
        case [*_, "dataset"] | [*_, "dataset", "path" | "test" | "validation" | "metadata"]:
            return True
        case [*_, "dataset", "splits", _] | [*_, "dataset", "splits", _, "path"]:
            return True
    return False


def _is_beside(name: str, value: Any) -> bool:
    """An array with a value for each example, such as `patient`, and not a key of the dataset."""
    return getattr(value, "ndim", 0) == 1 and name not in DataFiles.model_fields


def _is_pair(value: Any) -> bool:
    """A list of two DataFrames is an axis."""
    if not isinstance(value, tuple | list) or len(value) != 2 or not getattr(value[0], "ndim", 0):
        return False
    return isinstance(value, tuple) or not isinstance(value[1], pd.DataFrame)


def _parquet(frame: pd.DataFrame, key: Words) -> bytes:
    import pyarrow as pa

    try:
        return frame.rename(columns=str).to_parquet()
    except (pa.ArrowException, ValueError) as error:
        cure = "give each column a name of its own and one type, as with astype(str)"
        reason = "; ".join(map(str, error.args))
        raise InputError(f"{'.'.join(key)}: this DataFrame cannot be stored ({reason}): {cure}") from None


def _npz(arrays: Mapping[str, Any], key: Words) -> bytes:
    from study.data import named_arrays
    from study.data.function import as_array

    named_arrays.require_same_rows(arrays, ".".join(key))
    converted: dict[str, Any] = named_arrays.indexes(arrays)
    for name, value in arrays.items():
        if (columns := named_arrays.columns_of(value)) is not None:
            converted[named_arrays.COLUMNS_OF + name] = np.array(columns)
        try:
            converted[name] = as_array(value, f"{'.'.join(key)}: {name}")
        except InputError as error:
            cure = ". Or give one DataFrame with the label among its columns, which may then hold text and gaps"
            raise InputError(f"{error}{cure * isinstance(value, pd.DataFrame)}") from None
    np.savez(buffer := io.BytesIO(), **converted)
    return buffer.getvalue()
