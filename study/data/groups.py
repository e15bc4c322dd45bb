"""Numbers and names the groups of a data set. Every reader's groups pass through here."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.core.errors import InputError, choices
from study.core.splits import GROUPS, TRAIN
from study.data.examples import Examples

CLASS, ARRAYS = "class", "g"  # what the key `group` may name where the data has no columns
log = logging.getLogger(__name__)


class Name(str):
    """A group's name. That of a combination has the names of its `parts`, such as `sex=Male`."""

    parts: tuple[str, ...] = ()


def overlapping(examples: Examples) -> Examples:
    """Each value of each column becomes a group, and each example gets a row with its groups."""
    parts = [getattr(name, "parts", ()) for name in examples.groups]
    if not parts or len(parts[0]) < 2:
        raise InputError("overlapping_groups needs groups from two columns or more, as in group: [race, sex]")
    names = tuple(dict.fromkeys(name for column in zip(*parts, strict=True) for name in column))
    rows = np.array([[names.index(name) for name in each] for each in parts])
    positions = {name: rows[split.extras[GROUPS]] for name, split in examples.splits.items() if GROUPS in split.extras}
    return with_groups(examples, positions, names)


def of_columns(columns: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """One raw value for each example, from columns of numbers or text whose combinations are the groups."""
    if len(columns) == 1:
        return next(iter(columns.values()))
    return np.asarray(np.rec.fromarrays(list(columns.values()), [(name, c.dtype) for name, c in columns.items()]))


def numbered(
    raw: Mapping[str, NDArray[Any]], origin: object, texts: Sequence[Sequence[str]] = ()
) -> tuple[dict[str, NDArray[np.int64]], tuple[str, ...]]:
    """Each split's groups as positions in one tuple of names. `raw` has only the splits that have groups.

    A raw value is a number, a text, a row of them, or an item of `of_columns`. The groups of `train` come first, in
    sorted order, so that no other split can change the numbers that a training sees. With `texts`, each column holds
    positions in its own list of them.
    """
    columns = {split: _columns(values, f"{origin}: the groups of {split}") for split, values in raw.items()}
    if not columns:
        return {}, ()
    first, *others = columns
    for split in others:
        if _kinds(columns[split]) != _kinds(columns[first]):
            cure = "give both the same columns, and write each as numbers in both or as text in both"
            raise InputError(f"{origin}: the groups of {first} and {split} are of different kinds: {cure}")
    joined = {name: np.concatenate([each[name] for each in columns.values()]) for name in columns[first]}
    codes = np.zeros(sum(map(len, raw.values())), np.int64)
    for values in joined.values():
        distinct, positions = np.unique(values, return_inverse=True)
        _, examples, codes = np.unique(codes * len(distinct) + positions, return_index=True, return_inverse=True)
    by_split = dict(zip(raw, np.split(codes, np.cumsum([len(values) for values in raw.values()])[:-1]), strict=True))
    order = np.argsort(~np.isin(np.arange(len(examples)), by_split.get(TRAIN, ())), kind="stable")
    shown = {name: values[examples[order]] for name, values in joined.items()}
    if texts:
        shown = {name: np.array(own, object)[shown[name]] for name, own in zip(joined, texts, strict=True)}
    names = tuple(_name({name: values[row] for name, values in shown.items()}) for row in range(len(order)))
    places = np.argsort(order).astype(np.int64)
    return {split: places[each] for split, each in by_split.items()}, names


def regrouped(examples: Examples, wanted: Sequence[str]) -> Examples:
    """With the combinations of each example's class and its present group as the groups, or with one of the two."""
    if unknown := next((name for name in wanted if name not in (CLASS, ARRAYS)), None):
        raise InputError(
            f"group cannot be {unknown!r}, as this data has no columns: {choices(unknown, [CLASS, ARRAYS])}"
        )
    if CLASS in wanted and not examples.classes:
        raise InputError("regression has no classes to take groups from: remove class from group")
    if ARRAYS in wanted and not examples.groups:
        raise InputError("group names g, and the data has no array g_SPLIT: add g_train, or remove g")
    if ARRAYS not in wanted and examples.groups:
        log.warning("the groups are the classes, so the arrays g_SPLIT are not used. For both, write group: [class, g]")
    raw = {}
    for name, split in examples.splits.items():
        columns = {CLASS: (examples.classes, split.y), ARRAYS: (examples.groups, split.extras.get(GROUPS))}
        if ARRAYS not in wanted or GROUPS in split.extras:
            raw[name] = of_columns({each: _as_values(columns[each][0])[columns[each][1]] for each in wanted})
    positions, names = numbered(raw, "the data")
    return with_groups(examples, positions, names)


def with_groups(examples: Examples, positions: Mapping[str, NDArray[np.int64]], names: tuple[str, ...]) -> Examples:
    """`positions` and `names` are the result of `numbered`."""
    splits = {
        name: replace(split, extras={**split.extras, GROUPS: positions[name]}) if name in positions else split
        for name, split in examples.splits.items()
    }
    return replace(examples, splits=splits, groups=names)


def _as_values(names: Sequence[str]) -> NDArray[Any]:
    """Numbers where all are, so that 2 comes before 10."""
    are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names)
    return np.array(names).astype(np.int64 if are_whole else str)


def _columns(values: NDArray[Any], place: str) -> dict[str, NDArray[Any]]:
    if values.dtype.names:
        found = {name: values[name] for name in values.dtype.names}
    elif values.ndim == 1:
        found = {"g": values}
    elif values.ndim == 2 and values.shape[1]:
        found = {f"g{index}": column for index, column in enumerate(values.T)}
    else:
        raise InputError(f"{place} have shape {values.shape}: give each example one value, or one row of values")
    return {name: _checked(column, place) for name, column in found.items()}


def _checked(column: NDArray[Any], place: str) -> NDArray[Any]:
    if column.dtype.kind == "S":
        return np.char.decode(column, "utf-8", "replace")
    if column.dtype.kind not in "buifU":
        raise InputError(f"{place} are {column.dtype} values: write them as numbers or as text")
    if column.dtype.kind == "f" and (gaps := np.flatnonzero(~np.isfinite(column))).size:
        cure = "give every example a group, with a value of its own for those whose group is unknown"
        raise InputError(f"{place} hold {column[gaps[0]]} at position {gaps[0]}: {cure}")
    return column


def _kinds(columns: Mapping[str, NDArray[Any]]) -> list[tuple[str, bool]]:
    return [(name, column.dtype.kind == "U") for name, column in columns.items()]


def _name(values: Mapping[str, Any]) -> str:
    texts = {name: str(v).removesuffix(".0") if isinstance(v, np.floating) else str(v) for name, v in values.items()}
    if len(texts) == 1:
        return next(iter(texts.values()))
    parts = tuple(f"{name}={text}" for name, text in texts.items())
    (joined := Name(", ".join(parts))).parts = parts
    return joined
