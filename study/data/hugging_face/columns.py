"""What the columns of a Hugging Face Dataset are: its label, its tensors, and the rest, which have single values."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from study.core.errors import InputError
from study.data.study_lines import some

LABELS = ("label", "labels")  # as transformers calls them
_HIDDEN = -1


def label(dataset: Any) -> str | None:
    """The column called `label` or `labels`, or else one with another usual name, or else the only `ClassLabel`."""
    names = dataset.column_names
    classes = [name for name in names if class_names(dataset, name)]
    usual = [name for name in names if name.lower() in ("target", "class", "y")]
    found = [name for name in LABELS if name in names] or usual or classes
    return found[0] if len(found) == 1 or (found and found[0] in LABELS) else None


def required_label(dataset: Any, origin: object, stated: str | None = None) -> str:
    if (found := stated or label(dataset)) not in dataset.column_names:
        problem = f"has no column {stated!r}" if stated else "does not say which column to predict"
        cure = "call that column label, as with .rename_column(…, 'label')"
        raise InputError(f"{origin} {problem}: {cure}. It has {some(dataset.column_names, 30)}")
    return str(found)


def class_names(dataset: Any, name: str) -> list[str]:
    """Those of a `ClassLabel`, in the order of their numbers, and none for any other column."""
    return list(getattr(dataset.features[name], "names", ()))


def hides_labels(dataset: Any) -> bool:
    """The Hub's test splits often have -1 for every label."""
    if (name := label(dataset)) is None or not len(dataset):
        return False
    stored = _stored(dataset, name)
    return not pa.types.is_nested(stored.type) and stored.unique().to_pylist() == [_HIDDEN]


def single(dataset: Any) -> list[str]:
    """The columns that hold one number, text or time in each row."""
    types = {field.name: field.type for field in dataset.features.arrow_schema}
    return [name for name, each in types.items() if not (each.num_fields or isinstance(each, pa.ExtensionType))]


def is_table(dataset: Any) -> bool:
    """A transform may make tensors of any column."""
    return dataset.format["type"] != "custom" and len(single(dataset)) == len(dataset.column_names)


def values(dataset: Any, name: str) -> pa.ChunkedArray:
    """With the names of a `ClassLabel` in place of its numbers, as categories."""
    stored = _stored(dataset, name)
    if not (names := class_names(dataset, name)):
        return stored
    positions = pc.if_else(pc.less(stored, 0), len(names), stored)
    return pa.chunked_array([pa.array([*names, str(_HIDDEN)])]).take(positions).dictionary_encode()


def table(dataset: Any) -> pa.Table:
    return pa.table({name: values(dataset, name) for name in dataset.column_names})


def _stored(dataset: Any, name: str) -> pa.ChunkedArray:
    return dataset.with_format("arrow", columns=[name])[:][name]
