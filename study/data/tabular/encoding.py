"""Turns the columns of a table into features. An encoding is stored with the study, so it can take raw rows later."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from criteria.tables import from_arrow, numerals
from study.core.errors import InputError
from study.data.classes import guess_relabel
from study.data.examples import Array
from study.data.study_lines import some
from study.data.tabular.cells import Cells, category_name
from study.data.tabular.files import Rows, TableFile
from study.data.taken import Recoding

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

    @property
    def substitute(self) -> str:
        """In words, what the model gets for a value that it has no feature for."""
        if self.categories is None:
            return f"the training rows' median, {self.fill:g}"
        return f"the features of {self.categories[0]!r}" if len(self.categories) == 2 else "0 for every category"

    def gaps(self, values: Array) -> Array:
        """A mask, for numbers or positions among the categories."""
        found: Array = np.isnan(values) if self.categories is None else values == _GAP
        return found


class Encoded(NamedTuple):
    x: Array
    notes: list[str]  # for each row, its values that the model has no feature for, and what it gets in their place


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """`decimal` is the training file's decimal mark, and `columns` are the names given to a file with no header."""

    label: str
    features: tuple[Feature, ...]
    imputes: bool = False
    decimal: str = "."
    columns: tuple[str, ...] = ()
    recode: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # as in the study file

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

    def of_rows(self, x: Array, rows: Array) -> tuple[Self, Recoding | None]:
        """The encoding that some rows of the encoded `x` give alone, and how to get its features, if they differ."""
        features, recoding, left = [], Recoding([], []), 0
        for feature in self.features:
            marker = left + feature.width - 1
            known = rows[x[rows, marker] == 0] if feature.marks_gaps else rows
            own = replace(feature, marks_gaps=len(known) < len(rows))
            if feature.categories is not None:
                counts = x[known, left : left + len(feature.indicated)].sum(0, dtype=float)
                counts = np.append(len(known) - counts, counts) if len(feature.categories) == 2 else counts
                present = np.flatnonzero(counts) if np.count_nonzero(counts) > 1 else np.empty(0, int)
                own = replace(own, categories=tuple(feature.categories[at] for at in present))
                recoding.kept.extend(left + feature.indicated.index(present[at]) for at in own.indicated)
            elif known.size:
                recoding.kept.append(left)
                own = replace(own, fill=float(np.median(x[known, left]))) if self.imputes else own
                recoding.fills.extend([(left, marker, own.fill or 0.0)] * feature.marks_gaps)
            if known.size and own.width:
                recoding.kept.extend([marker] * own.marks_gaps)
                features.append(own)
            left += feature.width
        is_same = not recoding.fills and len(recoding.kept) == left
        return replace(self, features=tuple(features)), None if is_same else recoding

    def encode_raw(self, rows: pa.Table, origin: str = "the rows") -> Encoded:
        """The features of new rows, whose columns are found by name. Raises `InputError`."""
        file = TableFile(from_arrow(rows, Path(origin)), mark=self.decimal).recoded(self.recode)
        if lacking := [feature.name for feature in self.features if len(file.find(feature.name)) != 1]:
            raise InputError(f"{origin} must have one column for each of {some(lacking)}, as the training table had")
        columns = [self._values(feature, Rows(file, np.arange(len(rows))), are_new=True) for feature in self.features]
        notes: list[list[str]] = [[] for _ in range(len(rows))]
        for feature, values in zip(self.features, columns, strict=True):
            for row in np.flatnonzero(feature.gaps(values) & (not feature.marks_gaps)):
                notes[row].append(f"{feature.name} is missing, and got {feature.substitute}")
            for row in np.flatnonzero((values == _UNKNOWN) & (feature.categories is not None)):
                word = file.cells(feature.name).text(int(row))[:60]
                notes[row].append(f"{feature.name} has the unseen category {word!r}, and got {feature.substitute}")
        return Encoded(self._features(columns), ["; ".join(each) for each in notes])

    def encode(self, rows: Rows) -> Array:
        """A row of float32 for each of the rows."""
        return self._features([self._values(feature, rows) for feature in self.features])

    def _features(self, columns: Sequence[Array]) -> Array:
        x = np.empty((len(columns[0]), self.width), np.float32)
        step = max(1000, _VALUES_AT_ONCE // self.width)
        for start in range(0, len(x), step):
            block, left = x[start : start + step], 0
            for feature, column in zip(self.features, columns, strict=True):
                _write(feature, column[start : start + step], block[:, left : left + feature.width])
                left += feature.width
        return x

    def _values(self, feature: Feature, rows: Rows, are_new: bool = False) -> Array:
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
        else:
            values = _positions(feature, cells, rows.positions, are_new)
        gaps = feature.gaps(values)
        if gaps.any() and not self.imputes:
            raise InputError(f"{cells.place(rows.positions[np.argmax(gaps)])}: the value is missing: fill it in")
        if gaps.any() and not feature.marks_gaps:
            log.warning(
                "%s: the value is missing in %d of %d rows, and in no training row, so they get %s, and are not marked",
                *(cells.place(rows.positions[np.argmax(gaps)]), gaps.sum(), len(gaps), feature.substitute),
            )
        return values


def _positions(feature: Feature, cells: Cells, rows: Array, are_new: bool) -> Array:
    categories = feature.categories or ()
    known = {"": _GAP} | {category: position for position, category in enumerate(categories)}
    if not cells.column.is_text:
        parsed = [_parsed(category, cells.mark) for category in categories]
        counts = Counter(parsed)
        known = {word: position for position, word in enumerate(parsed) if counts[word] == 1} | known
    distinct, codes = cells.words()
    found = [
        known.get(word, known.get(category_name(word), _GAP if numerals.is_gap(word) else _UNKNOWN))
        for word in distinct
    ]
    positions: Array = np.array(found, np.int16)[codes[rows]]
    if (unknown := np.flatnonzero(positions == _UNKNOWN)).size:
        for row in rows[unknown[np.unique(codes[rows[unknown]], return_index=True)[1]]] if are_new else ():
            _refuse_mistaken(feature, distinct[codes[row]], cells.place(row))
        words = some([distinct[code] for code in np.unique(codes[rows[unknown]])], 5)
        place = cells.place(rows[unknown[0]])
        log.warning("%s: the model knows no category %s, so such rows get %s", place, words, feature.substitute)
    return positions


def _refuse_mistaken(feature: Feature, word: str, place: str) -> None:
    """Refuses an unseen category that would be taken for another, or that is a known one in another spelling."""
    known = feature.categories or ()
    if (meant := guess_relabel(known, [word]).get(word)) or len(known) == 2:
        cure = f"write {meant!r}" if meant else f"the model knows only {known[0]!r} and {known[1]!r}: give one of them"
        raise InputError(f"{place}: {word[:60]!r} is an unseen category: {cure}")


def _parsed(category: str, mark: str) -> str:
    """How a category is spelled once a program has read it as a number or a boolean: 02134, 1.50 or TRUE."""
    if category.isdecimal():
        return str(int(category))
    if mark in numerals.possible_marks(category):
        return category_name(str(numerals.value(category, mark)))
    return category.capitalize() if category.lower() in ("true", "false") else category


def _write(feature: Feature, values: Array, out: Array) -> None:
    gaps = feature.gaps(values)
    if feature.categories is None:
        out[:, 0] = values if feature.fill is None else np.where(gaps, feature.fill, values)
    else:
        out[:, : len(feature.indicated)] = values[:, None] == np.array(feature.indicated)
    if feature.marks_gaps:
        out[:, -1] = gaps
