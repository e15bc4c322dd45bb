"""A user's data as a table: a row for each example, a column for the label, and features in the others.

No cell is guessed at. Whatever could be a mistyped or missing number is reported with its row.
"""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from criteria.tables import (
    Column,
    EncodingError,
    MissingHeadingError,
    Table,
    TableError,
    is_id_heading,
    memory_needed,
    normalize_heading,
    numerals,
    read_table,
)
from study.core.errors import InputError, choices
from study.core.splits import TEST, TRAIN
from study.data import own
from study.data.examples import Array, Examples, Split
from study.data.memory import require_room
from study.data.options import ReadOptions

_LABELS = ("label", "target", "class", "y")
_MOST_CATEGORIES = 1000
_QUANTITY = re.compile(r"[-+−(]?[$€£¥]\s?[-+−]?\d.*|[-+−]?\d[\d.,\s]*[%$€£¥]|[-+−]?\d+[.,]\d+\s?[^\W\d]{1,3}")
log = logging.getLogger(__name__)


def read(path: Path, test: Path | None, options: ReadOptions) -> Examples:
    first = _read_labelled(path, options)
    names = _features(first, options)
    tables = [first, *([_read_labelled(test, options)] if test else [])]
    columns = [_Column(table, table.label) for table in tables], *([_Column(t, n) for t in tables] for n in names)
    for place, table in enumerate(tables):
        mark = options.decimal or _decimal_mark(table, [parts[place] for parts in columns])
        for parts in columns:
            parts[place].mark = mark
    y = _labels(columns[0], options.regression)
    x = _inputs(columns[1:], len(y), path)
    cut = len(first.rows)
    splits = {TRAIN: Split(x[:cut], y[:cut]), TEST: Split(x[cut:], y[cut:])}
    return own.examples(splits if test else Split(x, y), path, options)


@dataclass(frozen=True, kw_only=True)
class _LabelledTable:
    """A table with its label found. `columns` has the label, and the other columns that are not ignored."""

    table: Table
    label: str
    columns: dict[str, Column]

    @property
    def path(self) -> Path:
        return self.table.path

    @property
    def rows(self) -> Array:
        return self.table.rows


def _read_labelled(path: Path, options: ReadOptions) -> _LabelledTable:
    expected = [options.label] if options.label else _LABELS
    ignored = set(map(normalize_heading, options.ignore))
    try:
        require_room(memory_needed(path), path)
        table = read_table(path, expected=expected, encoding=options.encoding, decimal=options.decimal)
        label = _label([column.name for column in table.columns], path, options)
        columns = table.by_name(c for c in table.columns if c.name == label or normalize_heading(c.name) not in ignored)
    except EncodingError as error:
        cure = "save it as 'CSV UTF-8', or name its encoding, as in encoding: cp1252"
        raise InputError(f"{path}, row {error.row}: this is not {error.encoding} text: {cure}") from None
    except MissingHeadingError as error:
        raise _unknown_label(error.names, path, options) from None
    except TableError as error:
        raise InputError(str(error)) from None
    if not len(table.rows):
        raise InputError(f"{path} has no rows under its header: give a row for each example")
    return _LabelledTable(table=table, label=label, columns=columns)


def _label(names: Sequence[str], path: Path, options: ReadOptions) -> str:
    if options.label in names:
        return str(options.label)
    wanted = [normalize_heading(options.label)] if options.label else _LABELS
    found = {name for name in names if normalize_heading(name) in wanted}
    if len(found) != 1:
        raise _unknown_label(names, path, options)
    return found.pop()


def _unknown_label(names: Sequence[str], path: Path, options: ReadOptions) -> InputError:
    shown = names if len(names) <= 30 else [*names[:15], *names[-15:]]
    if options.label:
        return InputError(f"{path} has no column {options.label!r}: {choices(options.label, shown)}")
    return InputError(f"{path}: say which column to predict, as in label: {names[-1]}. It has {', '.join(shown)}")


class _Column:
    """The label or a feature, in one file."""

    def __init__(self, file: _LabelledTable, name: str) -> None:
        alike = (
            column for column in file.columns.values() if normalize_heading(column.name) == normalize_heading(name)
        )
        column = file.columns.get(name) or next(alike, None)
        if column is None:
            raise InputError(f"{file.path} has no column {name!r}: give it the columns of the training table")
        self.file, self.column, self.name, self.mark = file, column, column.name, "."
        if not column.is_text_or_numbers:
            raise InputError(f"{file.path}: column {name!r} holds {column.type}, not numbers or text: {self.leave_out}")
        self.is_text, self.values = column.is_text, column.cells

    @property
    def leave_out(self) -> str:
        return f"leave it out with ignore: [{self.name}]"

    @property
    def is_numeric(self) -> bool:
        """Whether numbers were meant. Most of its filled cells decide, so that a typing error makes no category."""
        if not self.is_text:
            return True
        texts = filter(None, self.values.take(_spread(len(self.values))).to_pylist())
        # NA and the like count for neither side.
        sample = [text for text in texts if numerals.is_numeral(text) or not numerals.is_number_or_missing(text)]
        return 2 * sum(numerals.is_numeral(text) or bool(_QUANTITY.fullmatch(text)) for text in sample) >= len(sample)

    def numbers(self) -> Array:
        numbers = self.column.numbers(self.mark)
        if (wrong := np.flatnonzero(~(np.abs(numbers) <= np.finfo(np.float32).max))).size:
            text = self.values[wrong[0]].as_py()
            if text in (None, ""):
                raise self._gap(wrong[0])
            cure = f"write a plain number, with {self.mark!r} for its decimal mark" if self.is_text else "mend it"
            raise self.error(wrong[0], f"{str(text)[:40]!r} is not a finite number: {cure}, or delete the row")
        return numbers

    def texts(self) -> Array:
        """Spelled alike, however the spaces and accents were typed."""
        coded = self.values.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
        words = [" ".join(unicodedata.normalize("NFC", word).split()) for word in coded.dictionary.to_pylist()]
        texts: Array = np.array(words, dtype=object)[coded.indices.to_numpy()]
        if "" in words:
            raise self._gap(int(np.argmax(texts == "")))
        return texts

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.file.path}, row {self.file.rows[row]}, column {self.name!r}: {problem}")

    def _gap(self, row: int) -> InputError:
        if self.name == self.file.label:
            return self.error(row, "the label is missing: fill it in, or delete the row, as one of totals or units")
        return self.error(
            row, f"the cell is empty: fill it in, delete the row, or for the whole column, {self.leave_out}"
        )


def _features(file: _LabelledTable, options: ReadOptions) -> list[str]:
    all_names = [column.name for column in file.table.columns]
    known = set(map(normalize_heading, all_names))
    for name in options.ignore:
        if normalize_heading(name) not in known:
            raise InputError(f"{file.path} has no column {name!r} to ignore: {choices(name, all_names[:30])}")
    names = [name for name in file.columns if name != file.label]
    # In a table sorted by its labels, a row number would give every answer away.
    if numbering := [name for name in names if _is_numbering(name, file.columns[name].values)]:
        log.info("%s: %s only tells the rows apart, so it is no feature", file.path, ", ".join(numbering))
    blank = [
        name
        for name in names
        if name.startswith("Unnamed: ") and file.columns[name].values.unique().to_pylist() == [""]
    ]
    if not (names := [name for name in names if name not in (*numbering, *blank)]):
        raise InputError(f"{file.path} has no column to learn from besides its label, {file.label!r}")
    return names


def _is_numbering(name: str, values: pa.ChunkedArray) -> bool:
    if not is_id_heading(name) or pa.types.is_nested(values.type):
        return False
    texts = values.cast(pa.string())
    fractions = pc.any(pc.match_substring_regex(texts, r"^[-+]?\d*[.,]0*[1-9]\d*$")).as_py()
    return not fractions and len(texts.unique()) == len(texts)


def _spread(rows: int) -> Array:
    return np.unique(np.linspace(0, rows - 1, min(rows, 200)).astype(int))


def _decimal_mark(file: _LabelledTable, columns: Sequence[_Column]) -> str:
    try:
        return file.table.decimal_mark(part.column for part in columns if part.is_text and part.is_numeric)
    except TableError as error:
        raise InputError(f"{error}, as decimal: '.' or decimal: ','") from None


def _labels(parts: Sequence[_Column], regression: bool) -> Array:
    if not regression and not parts[0].is_numeric:
        return np.concatenate([part.texts() for part in parts]).astype(str)
    numbers = [part.numbers() for part in parts]
    for part, values in zip(parts, numbers, strict=True):
        if not regression and (wrong := np.flatnonzero(values % 1)).size:
            raise part.error(wrong[0], f"{values[wrong[0]]:g} is no class: to predict numbers, add regression: true")
    return np.concatenate(numbers)


def _inputs(columns: Sequence[Sequence[_Column]], rows: int, path: Path) -> Array:
    """The columns in the file's order. One of text becomes a column of 0 and 1 for each of its sorted categories."""
    categories = {place: _categories(parts) for place, parts in enumerate(columns) if not parts[0].is_numeric}
    if categories:
        log.info("%s: read as categories: %s", path, ", ".join(columns[place][0].name for place in categories))
    widths = [len(categories[place][0]) if place in categories else 1 for place in range(len(columns))]
    require_room(4 * rows * sum(widths), path)
    x = np.empty((rows, sum(widths)), np.float32)
    for place, (parts, out) in enumerate(zip(columns, np.split(x, np.cumsum(widths)[:-1], axis=1), strict=True)):
        if place in categories:
            kept, codes = categories[place]
            out[:] = codes[:, None] == kept
        else:
            out[:, 0] = np.concatenate([part.numbers() for part in parts])
    return x


def _categories(parts: Sequence[_Column]) -> tuple[Array, Array]:
    """The codes that get a column, and each row's code. Of two categories the second says all, as true does."""
    words, codes = np.unique(np.concatenate([part.texts() for part in parts]), return_inverse=True)
    if len(words) > min(_MOST_CATEGORIES, max(2, len(codes) // 2)):
        problem = f"holds {len(words):,} different texts, such as {words[0][:40]!r}, which is too many for categories"
        raise InputError(f"{parts[0].file.path}: column {parts[0].name!r} {problem}: {parts[0].leave_out}")
    own.warn_of_spellings(words, f"{parts[0].file.path}, column {parts[0].name!r}:")
    return np.arange(1 if len(words) == 2 else 0, len(words)), codes
