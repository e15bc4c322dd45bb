"""Reads the columns whose combinations are the groups. It changes nothing about the features."""

import logging
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from criteria.tables import numerals
from study.core.splits import TRAIN
from study.data import groups
from study.data.examples import Array
from study.data.options import ReadOptions
from study.data.tabular import spellings
from study.data.tabular.cells import Cells, category_name
from study.data.tabular.files import TableFile
from study.data.tabular.labels import Labels
from study.data.tabular.problems import Problems, one_of
from study.data.tabular.text_kinds import text_kind
from study.data.tabular.treatments import has_few_values

_OF_LABEL = (groups.CLASS, "label")  # unless a column has that name
_MANY_VALUES = 20
log = logging.getLogger(__name__)


class _Key(NamedTuple):
    """Sorts numbers by their value, and then words."""

    is_word: bool
    number: Decimal
    text: str


class GroupColumn(NamedTuple):
    values: tuple[str, ...]  # in an order that no further value changes
    codes: dict[str, Array]  # for each split that has the column, each row's position in `values`


def read_columns(
    parts: Mapping[str, TableFile], labels: Labels, options: ReadOptions, problems: Problems
) -> dict[str, GroupColumn]:
    """By the name that the groups' names have for it. The result is incomplete if `problems` got an error."""
    found, named, train = {}, dict[str, str](), parts[TRAIN]
    for name in options.group:
        having = {split: part for split, part in parts.items() if part.find(name)}
        heading = next((part.find(name)[0].name for part in having.values()), train.label)
        if not having and name not in _OF_LABEL:
            problems.error(train.lacks(name, "group"))
        elif (other := named.setdefault(heading, name)) != name:
            problems.error(f"{train.path}: under group, {other} and {name} are both the column {heading!r}: remove one")
        elif options.split_column and any(column.name == heading for column in train.find(options.split_column)):
            problems.error(f"{train.path}: column {heading!r} is the split_column: remove it from group")
        elif heading == train.label and not options.regression:
            found[heading if having else name] = GroupColumn(
                labels.classes, dict(zip(parts, labels.values, strict=False))
            )
        elif not having:
            problems.error(f"{train.path}: regression has no classes to take groups from: remove {name} from group")
        elif column := _read_column(name, having, options, problems):
            found[heading] = column
    if len(found) == len(options.group) and labels.values:
        _check_complete(parts, found, {*(name for name in found if name in (*_OF_LABEL, train.label))}, problems)
    return found


def combined(columns: Mapping[str, GroupColumn], part: str, rows: Array) -> Array | None:
    """The rows' groups as `groups.numbered` takes them, or None if the part lacks one of the columns."""
    if not columns or any(part not in column.codes for column in columns.values()):
        return None
    return groups.of_columns({name: column.codes[part][rows] for name, column in columns.items()})


def _check_complete(
    parts: Mapping[str, TableFile], columns: Mapping[str, GroupColumn], of_label: set[str], problems: Problems
) -> None:
    lacking = {split: [name for name in columns if split not in columns[name].codes] for split in parts}
    if all(lacking.values()):
        problem = f"no split has values in all of the columns under group, as train has none in {lacking[TRAIN][0]!r}"
        problems.error(f"{parts[TRAIN].path}: {problem}: fill them in, or remove it from group")
    for split, names in lacking.items():
        if names and len(names) < len(columns.keys() - of_label):
            log.warning("%s: %s has no groups, because it has no values of %r", parts[split].path, split, names[0])


def _read_column(
    name: str, having: Mapping[str, TableFile], options: ReadOptions, problems: Problems
) -> GroupColumn | None:
    for part in having.values():
        if len(columns := part.find(name)) > 1 or not part.cells(name).has_words:
            problem = "is there twice" if len(columns) > 1 else f"holds {columns[0].type}"
            problems.error(f"{part.path}, column {name!r} {problem}: groups need one column of numbers or text")
            return None
    words = {split: part.cells(name).words() for split, part in having.items()}
    # A split in which the column is empty throughout has no groups, like a file without the column.
    cells = {split: part.cells(name) for split, part in having.items() if words[split].distinct != [""]}
    if not cells:
        return GroupColumn((), {})
    split, first = next(iter(cells.items()))
    is_stated = first.column.is_categorical or any(
        column.name == first.column.name for column in having[split].columns(options.categorical)
    )
    is_numeric = not is_stated and (
        text_kind(first.column)[0] == "numbers" if first.column.is_text else first.column.is_text_or_numbers
    )
    if not is_stated and not _has_groups(first, len(words[split].distinct), is_numeric, problems):
        return None
    for split, each in cells.items():
        distinct, codes = words[split]
        is_gap = np.array([not word or (is_numeric and numerals.is_gap(word)) for word in distinct])
        if (gaps := np.flatnonzero(is_gap[codes])).size:
            cure = "give every row a group, with a value of its own for those whose group is unknown"
            problems.error(f"{each.place(gaps[0])}: the group is missing{one_of(len(gaps))}: {cure}")
    keys = {split: [_key(word, each) for word in words[split].distinct] for split, each in cells.items()}
    # Programs differ in how they write a number. But if one file has both 1.1 and 1.10, these are names.
    by_value = {split: [key if key.is_word else key._replace(text="") for key in own] for split, own in keys.items()}
    if is_numeric and all(len(set(by_value[split])) == len(set(own)) for split, own in keys.items()):
        keys = by_value
    else:
        spellings.check(first.column.name, {split: (cells[split], words[split]) for split in cells}, options, problems)
    spelled: dict[_Key, str] = {}
    for split, own in keys.items():
        spelled = dict(zip(own, map(category_name, words[split].distinct), strict=True)) | spelled
    position = {key: index for index, key in enumerate(sorted(spelled))}
    values = tuple(spelled[key] for key in position)
    return GroupColumn(
        values, {split: np.array([position[key] for key in own])[words[split].codes] for split, own in keys.items()}
    )


def _has_groups(cells: Cells, count: int, is_numeric: bool, problems: Problems) -> bool:
    """False for measurements and for names of rows. `count` is the number of its different values."""
    place, rows = f"{cells.table.path}, column {cells.column.name!r}", len(cells.table.rows)
    bands = "add a column that sorts them into a few bands, and name that under group"
    has_fractions = is_numeric and bool(np.any(cells.numbers().values % 1 > 0))
    if (has_fractions and not has_few_values(cells.column)) or count > max(_MANY_VALUES, rows / 2):
        kind, cure = ("numbers", bands) if is_numeric else ("texts", "name a column with fewer values under group")
        problems.error(f"{place} holds {count:,} different {kind} in {rows:,} rows, and each would be a group: {cure}")
        return False
    if is_numeric and count > _MANY_VALUES:
        log.warning("%s: each of its %d numbers is a group. If they are quantities, %s", place, count, bands)
    return True


def _key(word: str, cells: Cells) -> _Key:
    mark = cells.mark if cells.column.is_text else "."
    is_number = mark in numerals.possible_marks(word)
    return _Key(not is_number, Decimal(numerals.plain(word, mark) if is_number else 0), category_name(word))
