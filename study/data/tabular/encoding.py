"""Turns the columns of a table into features. An encoding is stored with the study, so it can take raw rows later."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from criteria.tables import from_arrow, numerals
from study.core.errors import InputError
from study.data.examples import Array
from study.data.study_lines import some
from study.data.tabular.cells import Cells
from study.data.tabular.files import Rows, TableFile

_VALUES_AT_ONCE = 250_000  # A block of this size stays in the processor's cache while its columns are written.
_GAP, _UNKNOWN = -1, -2
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Feature:
    """One column of the table.

    A number gives one feature. Categories give one of 0 and 1 each, but two categories give only one, which is 1 for
    the second. If `marks_gaps`, one more follows, which is 1 where the value is missing.
    """

    name: str
    categories: tuple[str, ...] | None = None
    fill: float | None = None  # the number that replaces a missing one
    marks_gaps: bool = False

    @property
    def indicated(self) -> range:
        """The positions of the categories that get a feature."""
        count = len(self.categories or ())
        return range(1 if count == 2 else 0, count)

    @property
    def width(self) -> int:
        return (1 if self.categories is None else len(self.indicated)) + self.marks_gaps


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """`decimal` is the training file's decimal mark, and `columns` are the names given to a file with no header."""

    label: str
    features: tuple[Feature, ...]
    imputes: bool = False
    decimal: str = "."
    columns: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def to_json(self) -> dict[str, Any]:
        features = [
            asdict(f) | {"categories": None if f.categories is None else [*f.categories]} for f in self.features
        ]
        return vars(self) | {"features": features, "columns": list(self.columns)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        features = tuple(
            Feature(**each | {"categories": None if each["categories"] is None else tuple(each["categories"])})
            for each in stored["features"]
        )
        return cls(**{**stored, "features": features, "columns": tuple(stored["columns"])})

    def encode_raw(self, rows: pa.Table, origin: str = "the rows") -> Array:
        """The features of new rows, whose columns are found by name. Raises `InputError`."""
        file = TableFile(from_arrow(rows, Path(origin)), mark=self.decimal)
        if lacking := [feature.name for feature in self.features if len(file.find(feature.name)) != 1]:
            raise InputError(f"{origin} must have one column for each of {some(lacking)}, as the training table had")
        return self.encode(Rows(file, np.arange(len(rows))))

    def encode(self, rows: Rows) -> Array:
        """A row of float32 for each of the rows."""
        columns = [self._values(feature, rows) for feature in self.features]
        x = np.empty((len(rows.positions), self.width), np.float32)
        step = max(1000, _VALUES_AT_ONCE // self.width)
        for start in range(0, len(x), step):
            block, left = x[start : start + step], 0
            for feature, column in zip(self.features, columns, strict=True):
                _write(feature, column[start : start + step], block[:, left : left + feature.width])
                left += feature.width
        return x

    def _values(self, feature: Feature, rows: Rows) -> Array:
        """Numbers with NaN in the gaps, or positions among the categories."""
        cells = rows.file.cells(feature.name)
        is_empty = pa.types.is_null(cells.column.type)
        if not (is_empty or (cells.column.is_text_or_numbers if feature.categories is None else cells.has_words)):
            raise InputError(
                f"{rows.file.path}, column {feature.name!r} holds {cells.column.type}: give numbers or text"
            )
        if feature.categories is None:
            numbers = cells.numbers()
            if numbers.wrong.size:
                raise InputError(
                    f"{cells.place(numbers.wrong[0])}: {cells.why_no_number(numbers.wrong[0])}: correct it"
                )
            values = numbers.values[rows.positions].astype(np.float32)
            gaps = np.isnan(values)
        else:
            values = _positions(feature.categories, cells, rows.positions)
            gaps = values == _GAP
        if gaps.any() and not self.imputes:
            raise InputError(f"{cells.place(rows.positions[np.argmax(gaps)])}: the value is missing: fill it in")
        if gaps.any() and not feature.marks_gaps:
            value = "0 for every category" if feature.fill is None else f"the training rows' median, {feature.fill:g}"
            log.warning(
                "%s: the value is missing in %d of %d rows, and in no training row, so they get %s, and are not marked",
                *(cells.place(rows.positions[np.argmax(gaps)]), gaps.sum(), len(gaps), value),
            )
        return values


def category_name(word: str) -> str:
    """pandas writes the code 3 as 3.0 in a column that has gaps."""
    return word.removesuffix(".0") if word.removesuffix(".0").lstrip("-").isdecimal() else word


def _positions(categories: tuple[str, ...], cells: Cells, rows: Array) -> Array:
    known = {"": _GAP} | {category: position for position, category in enumerate(categories)}
    if not cells.column.is_text:  # A program that read the code 02134 as a number has dropped its zero.
        numbers = [str(int(category)) if category.isdecimal() else category for category in categories]
        known = {number: position for position, number in enumerate(numbers) if numbers.count(number) == 1} | known
    distinct, codes = cells.words()
    found = [
        known.get(word, known.get(category_name(word), _GAP if numerals.is_gap(word) else _UNKNOWN))
        for word in distinct
    ]
    positions: Array = np.array(found, np.int16)[codes[rows]]
    if (unknown := np.flatnonzero(positions == _UNKNOWN)).size:
        words = some([distinct[code] for code in np.unique(codes[rows[unknown]])], 5)
        effect = f"count as {categories[0]!r}" if len(categories) == 2 else "have 0 for every category"
        log.warning("%s: the model knows no category %s, so such rows %s", cells.place(rows[unknown[0]]), words, effect)
    return positions


def _write(feature: Feature, values: Array, out: Array) -> None:
    if feature.categories is None:
        gaps = np.isnan(values)
        out[:, 0] = values if feature.fill is None else np.where(gaps, feature.fill, values)
    else:
        gaps = values == _GAP
        out[:, : len(feature.indicated)] = values[:, None] == np.array(feature.indicated)
    if feature.marks_gaps:
        out[:, -1] = gaps
