"""Writes what the reader decided as keys of `dataset`. Given those keys, it reads the same files without a guess."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from criteria.tables import Layout, normalize_heading
from study.core.splits import TRAIN
from study.data import split_column
from study.data.options import ReadOptions
from study.data.tabular.files import TableFile
from study.data.tabular.treatments import OTHERS, Treatment

_MOST_NAMED = 50  # Every setting of a plan holds these keys, and a table may have thousands of columns of numbers.


def of_file(split: str, options: ReadOptions) -> ReadOptions:
    """`header`, `separator` and `sheet` are those of the training file. Another split has its own under `formats`."""
    return options if split == TRAIN else replace(options, **{**Layout()._asdict(), **options.formats.get(split, {})})


def decided(
    files: Mapping[str, TableFile], columns: Mapping[str, Treatment], has_numeric_labels: bool, options: ReadOptions
) -> dict[str, Any]:
    """`files` are by split, with their decimal marks."""
    train = files[TRAIN]
    ignore, numeric, categorical = (
        [name for name, treatment in columns.items() if treatment.kind in kinds]
        for kinds in (("ignored", "left out"), ("numbers",), ("categories",))
    )
    if len(numeric) > _MOST_NAMED and not train.find(OTHERS):
        ignored = set(map(normalize_heading, ignore))
        numeric = [*(name for name in numeric if normalize_heading(name) in ignored), OTHERS]
    (numeric if has_numeric_labels else categorical).append(train.label)
    keys: dict[str, Any] = {
        "label": train.label if all(file.label == train.label for file in files.values()) else None,
        "ignore": ignore,
        "numeric": numeric,
        "categorical": categorical,
        "formats": {split: _format(file) for split, file in files.items() if split != TRAIN},
    }
    if options.split_column:
        values = train.cells(options.split_column).words().distinct
        keys["split_values"] = {**options.split_values, **split_column.meanings(values, options.split_values)}
    return _format(train) | {key: value for key, value in keys.items() if value}


def _format(file: TableFile) -> dict[str, Any]:
    return {key: value for key, value in file.table.layout._asdict().items() if value is not None} | {
        "decimal": file.mark
    }
