"""A table that has been read: its columns, and the numbers in them."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from criteria.tables import numerals
from criteria.tables.errors import TableError

_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_AMBIGUOUS = r"^[-+−]?[1-9]\d{{0,2}}[{}]\d{{3}}$"  # as 1.234 is
_ID_HEADINGS = {"", "#", "n", "no", "no.", "i", "id", "idx", "index", "row", "example", "sample", "unnamed: 0"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    """One column. It holds text if it comes from a text file, and may hold any type if it comes from Parquet."""

    heading: str  # empty if it has none
    position: int  # counted from 0
    values: pa.ChunkedArray
    is_index: bool = False  # whether a Parquet file marks it as the index of a data frame
    is_categorical: bool = False  # whether a Parquet or ARFF file marks it as categories

    @property
    def name(self) -> str:
        return column_name(self.heading, self.position)

    @property
    def type(self) -> pa.DataType:
        """The type of a cell. For a categorical column, it is the type of the categories."""
        return self.values.type.value_type if pa.types.is_dictionary(self.values.type) else self.values.type

    @property
    def is_text(self) -> bool:
        return self.type in (pa.string(), pa.large_string(), pa.string_view())

    @property
    def is_text_or_numbers(self) -> bool:
        """False for dates, lists, bytes and the like, which have neither `cells` nor `numbers`."""
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
        return self.is_text or any(test(self.type) for test in numeric)

    @cached_property
    def cells(self) -> pa.ChunkedArray:
        """The values, with categories decoded. A missing text is the empty string."""
        return self.values.cast(pa.string()).fill_null("") if self.is_text else self.values.cast(self.type)

    def numbers(self, mark: str) -> NDArray[np.float64]:
        """The number in each cell under this decimal mark, or NaN where there is none."""
        cells = self.cells
        if self.is_text and mark == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        try:
            filled = pc.if_else(pc.equal(cells, ""), None, cells) if self.is_text else cells
            return np.asarray(filled.cast(pa.float64(), safe=False).to_numpy())
        except pa.ArrowInvalid:  # Arrow is fast, but reads only plain numbers.
            is_plain = pc.match_substring_regex(cells, _PLAIN_NUMBER)
        numbers = np.array(pc.if_else(is_plain, cells, None).cast(pa.float64()).to_numpy())
        others = self.cells.filter(pc.invert(is_plain)).combine_chunks().dictionary_encode()
        values = np.array([numerals.value(text.strip(), mark) for text in others.dictionary.to_pylist()], dtype=float)
        numbers[~is_plain.to_numpy()] = values[others.indices.to_numpy()]
        return numbers


class Layout(NamedTuple):
    """Where a table is in its file. None means that it is not known yet, or does not apply to the format."""

    header: int | None = None  # the number of the last row above the values, or 0
    separator: str | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Skipped:
    """All of a file that is neither its header nor a row of values. Rows are given by their numbers."""

    titles: dict[int, str] = field(default_factory=dict)
    empty_rows: list[int] = field(default_factory=list)
    repeated_headers: list[int] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)  # a workbook's other sheets that could have been read instead
    sheets: list[str] = field(default_factory=list)  # the rest of its sheets that have cells


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """The columns of a file, in its order. Two may have the same heading: see `by_name`."""

    path: Path
    columns: tuple[Column, ...]
    rows: NDArray[np.int64]  # each row's number in the file, counted from 1
    has_header: bool = True
    skipped: Skipped = field(default_factory=Skipped)
    short_rows: tuple[int, ...] = ()  # the numbers of the rows that end early, whose last cells were read as empty
    layout: Layout = field(default_factory=Layout)
    is_libsvm: bool = False  # then a feature that it has no column for is 0 in every row

    def by_name(self, columns: Iterable[Column]) -> dict[str, Column]:
        """The columns that a caller uses, by name. Only these need different names."""
        named: dict[str, Column] = {}
        for column in columns:
            if named.setdefault(column.name, column) is not column:
                raise TableError(f"{self.path}: two columns are headed {column.name!r}: give each its own name")
        return named

    def decimal_mark(self, columns: Sequence[Column]) -> str:
        """The decimal mark of these columns.

        The first number that can be read in only one way decides. If there is none, the mark is a comma where the
        separator is a semicolon, and otherwise a point.
        """
        # A sheet's own numbers were never text, so a point in them is no thousands mark.
        if self.layout.sheet is not None and any(self._matches(columns, r"\.")):
            return "."
        for _, text in self._matches(columns, "[.,]", unless=_AMBIGUOUS.format(".,")):
            if len(marks := numerals.possible_marks(text)) == 1:
                return marks[0]
        return "," if self.layout.separator == ";" else "."

    def doubt_about_thousands(self, columns: Sequence[Column], mark: str) -> str | None:
        """The problem if this mark makes 1234 of a number such as 1.234, and none such as 1.234,5 shows that it is."""
        other = "," if mark == "." else "."
        for place, text in self._matches(columns, _AMBIGUOUS.format(other)):
            if any(self._matches(columns, rf"\d[{other}]\d{{3}}[.,]\d")):
                break
            return f"{self.path}: {place}: {text!r} could have a decimal mark or a thousands mark"
        return None

    def _matches(self, columns: Iterable[Column], pattern: str, unless: str = "") -> Iterator[tuple[str, str]]:
        """The place and the text of each cell that matches."""
        for column in columns:
            start = 0
            for chunk in column.cells.chunks if column.is_text else ():
                found = pc.match_substring_regex(chunk, pattern)
                if unless:
                    found = pc.and_not(found, pc.match_substring_regex(chunk, unless))
                for index in pc.indices_nonzero(found).to_pylist():
                    yield f"row {self.rows[start + index]}, column {column.name!r}", chunk[index].as_py()
                start += len(chunk)


def column_name(heading: str, position: int) -> str:
    """The heading, or the name that pandas gives to a column without one."""
    return heading or f"Unnamed: {position}"


def normalize_heading(heading: str) -> str:
    """The form in which headings are compared: case, repeated spaces and Unicode variants make no difference."""
    return " ".join(unicodedata.normalize("NFKC", heading).casefold().split())


def is_id_heading(heading: str) -> bool:
    """Whether this is a usual heading for row numbers or identifiers."""
    lower = heading.lower()
    return lower in _ID_HEADINGS or lower.endswith(("_id", " id")) or heading.startswith("__index_")
