"""Reads Hugging Face Datasets into examples, as tables or as streams."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from criteria.tables import from_arrow
from study.core.errors import InputError, choices
from study.core.specification import Plugin
from study.core.splits import GROUPS, TRAIN
from study.data import calls, groups, ties
from study.data.examples import Array, Examples
from study.data.hugging_face import columns, files
from study.data.hugging_face.rows import Rows
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.data.streaming import items, scan
from study.data.study_lines import some
from study.data.tabular import reader as tables
from study.data.tabular.files import TableFile

_TABLE_KEYS = (
    "The keys ignore, categorical, missing and recode are for a table's file. Change the Dataset itself, or save it "
    "with .to_parquet(…) and give that file as the dataset"
)
log = logging.getLogger(__name__)


def read_files(path: Path, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    """`given` has the file of each split that the study file names."""
    paths = {TRAIN: path, **given}
    require_room(sum(each.stat().st_size for each in paths.values()), path)
    datasets = {name: files.read(each) for name, each in paths.items()}
    return read(datasets, None, path.parent, replace(options, function=str(path)))


def read(datasets: Mapping[str, Any], plugin: Plugin | None, folder: Path, options: ReadOptions) -> Examples:
    """`plugin` is the function that returned them, if any did."""
    origin = options.function
    if all(map(columns.is_table, datasets.values())):
        return _tables(datasets, options)
    streams = {name: Rows(dataset, origin, options.label) for name, dataset in datasets.items()}
    _require_group_columns(datasets[TRAIN], options)
    beside = {
        name: {each: _array(dataset, each) for each in columns.single(dataset) if ties.may_tie(each, options)}
        for name, dataset in datasets.items()
    }
    extras = {name: _groups(dataset, streams[name].label, options) for name, dataset in datasets.items()}
    checked = items.by_split(streams, origin) or {}
    found = scan.read(checked, plugin, folder, options, beside=beside, extras=extras)
    with items.Origin(plugin, folder, options).in_its_folder(), calls.seeded(0):
        names, label = streams[TRAIN].input_names(), streams[TRAIN].label
    others = [name for name in datasets[TRAIN].column_names if name not in (*names, label)]
    log.info("  inputs: %s%s", some(names, 30), f"; no inputs: {some(others, 30)}" if others else "")
    return found


def _tables(datasets: Mapping[str, Any], options: ReadOptions) -> Examples:
    opened = {}
    for name, dataset in datasets.items():
        table = from_arrow(columns.table(dataset), Path(f"{options.function} ({name})"))
        if not len(table.rows):
            raise InputError(f"{options.function}: the Dataset for {name} is empty: give it a row for each example")
        opened[name] = TableFile(table, columns.required_label(dataset, options.function, options.label))
    try:
        return tables.read_opened({TRAIN: opened[TRAIN], **opened}, options)
    except InputError as error:
        needs_keys = any(word in str(error) for word in ("ignore", "categorical", "impute", "recode"))
        raise InputError(f"{error}\n{_TABLE_KEYS}" if needs_keys else str(error)) from None


def _require_group_columns(train: Any, options: ReadOptions) -> None:
    known = [*columns.single(train), groups.CLASS]
    for name in (name for name in options.group if name not in known):
        raise InputError(f"{options.function} has no column {name!r}, which group lists: {choices(name, known)}")


def _groups(dataset: Any, label: str, options: ReadOptions) -> dict[str, Array]:
    """A split that lacks one of the columns has no groups."""
    own = columns.single(dataset)
    names = {name: label if name == groups.CLASS and name not in own else name for name in options.group}
    if not names or not set(names.values()) <= set(own):
        return {}
    for name in (name for name in names.values() if columns.values(dataset, name).null_count):
        cure = "give every row a group, with a value of its own for those whose group is unknown"
        raise InputError(f"{options.function}: the column {name!r} has missing values: {cure}")
    return {GROUPS: groups.of_columns({name: _array(dataset, column) for name, column in names.items()})}


def _array(dataset: Any, name: str) -> Array:
    values = np.asarray(columns.values(dataset, name))
    return values.astype(str) if values.dtype == object else values
