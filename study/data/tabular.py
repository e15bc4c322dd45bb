"""A user's data as a table: a row for each example, a column for the label, and features in the others.

No cell is guessed at. Whatever could be a mistyped or missing number is reported with its row.
"""

import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from criteria.assessment import numerals
from criteria.assessment.numerals import Cell
from criteria.assessment.spreadsheet import heads_numbering
from study.core.errors import InputError, choices
from study.core.splits import TEST, TRAIN
from study.data import own, sheets
from study.data.examples import Array, Examples, Split
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.data.sheets import Sheet, plain

_MOST_CATEGORIES = 1000
_QUANTITY = re.compile(r"[-+−(]?[$€£¥]\s?[-+−]?\d.*|[-+−]?\d[\d.,\s]*[%$€£¥]|[-+−]?\d+[.,]\d+\s?[^\W\d]{1,3}")
log = logging.getLogger(__name__)


def read(path: Path, test: Path | None, options: ReadOptions) -> Examples:
    first = sheets.read(path, options)
    names = _features(first, options)
    tables = [first, *([sheets.read(test, options)] if test else [])]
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


class _Column:
    """One column of one file."""

    def __init__(self, sheet: Sheet, name: str) -> None:
        found = name if name in sheet.columns else next((n for n in sheet.columns if plain(n) == plain(name)), None)
        if found is None:
            raise InputError(f"{sheet.path} has no column {name!r}: give it the columns of the training table")
        self.sheet, self.name, self.mark = sheet, found, "."
        values = sheet.columns[found]
        kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        self.is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
        if not self.is_text and not any(test(kind) for test in numeric):
            raise InputError(f"{sheet.path}: column {name!r} holds {kind}, not numbers or text: {self.leave_out}")
        self.values = values.cast(pa.string()).fill_null("") if self.is_text else values.cast(kind)

    @property
    def leave_out(self) -> str:
        return f"leave it out with ignore: [{self.name}]"

    @property
    def is_numeric(self) -> bool:
        """Whether numbers were meant. Most of its filled cells decide, so that a typing error makes no category."""
        if not self.is_text:
            return True
        texts = filter(None, self.values.take(_spread(len(self.values))).to_pylist())
        sample = [text for text in texts if numerals.is_numeral(text) or not numerals.is_loss(text)]  # less NA and kin
        return 2 * sum(numerals.is_numeral(text) or bool(_QUANTITY.fullmatch(text)) for text in sample) >= len(sample)

    def cells(self, holding: str = "") -> Iterator[Cell]:
        wanted = np.flatnonzero(pc.match_substring_regex(self.values, holding).to_numpy()) if self.is_text else ()
        return (Cell(int(self.sheet.rows[row]), self.name, self.values[row].as_py()) for row in wanted)

    def numbers(self) -> Array:
        numbers = self._cast()
        if numbers is None:
            numbers = np.array([numerals.value(text, self.mark) for text in self.values.to_pylist()], dtype=float)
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
        return InputError(f"{self.sheet.path}, row {self.sheet.rows[row]}, column {self.name!r}: {problem}")

    def _gap(self, row: int) -> InputError:
        if self.name == self.sheet.label:
            return self.error(row, "the label is missing: fill it in, or delete the row, as one of totals or units")
        return self.error(
            row, f"the cell is empty: fill it in, delete the row, or for the whole column, {self.leave_out}"
        )

    def _cast(self) -> Array | None:
        """The quick way, for a column of plain numbers."""
        values = self.values
        if self.is_text and self.mark == ",":
            values = pc.replace_substring(pc.replace_substring(values, ".", "?"), ",", ".")
        try:
            return np.asarray(values.cast(pa.float64(), safe=False).to_numpy())
        except pa.ArrowInvalid:
            return None


def _features(sheet: Sheet, options: ReadOptions) -> list[str]:
    known = set(map(plain, sheet.columns))
    for name in options.ignore:
        if plain(name) not in known:
            raise InputError(
                f"{sheet.path} has no column {name!r} to ignore: {choices(name, list(sheet.columns)[:30])}"
            )
    ignored = set(map(plain, options.ignore))
    names = [name for name in sheet.columns if name != sheet.label and plain(name) not in ignored]
    # In a table sorted by its labels, a row number would give every answer away.
    if numbering := [name for name in names if _is_numbering(name, sheet.columns[name])]:
        log.info("%s: %s only tells the rows apart, so it is no feature", sheet.path, ", ".join(numbering))
    blank = [
        name for name in names if name.startswith("Unnamed: ") and sheet.columns[name].unique().to_pylist() == [""]
    ]
    if not (names := [name for name in names if name not in (*numbering, *blank)]):
        raise InputError(f"{sheet.path} has no column to learn from besides its label, {sheet.label!r}")
    return names


def _is_numbering(name: str, values: pa.ChunkedArray) -> bool:
    if not heads_numbering(name) or pa.types.is_nested(values.type):
        return False
    texts = values.cast(pa.string())
    fractions = pc.any(pc.match_substring_regex(texts, r"^[-+]?\d*[.,]0*[1-9]\d*$")).as_py()
    return not fractions and len(texts.unique()) == len(texts)


def _spread(rows: int) -> Array:
    return np.unique(np.linspace(0, rows - 1, min(rows, 200)).astype(int))


def _decimal_mark(sheet: Sheet, columns: Sequence[_Column]) -> str:
    cells = (cell for column in columns if column.is_text and column.is_numeric for cell in column.cells("[.,]"))
    try:
        return numerals.decimal_mark(cells, sheet.delimiter)
    except ValueError as error:
        raise InputError(f"{sheet.path}, {error}, as decimal: '.' or decimal: ','") from None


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
        raise InputError(f"{parts[0].sheet.path}: column {parts[0].name!r} {problem}: {parts[0].leave_out}")
    own.warn_of_spellings(words, f"{parts[0].sheet.path}, column {parts[0].name!r}:")
    return np.arange(1 if len(words) == 2 else 0, len(words)), codes
