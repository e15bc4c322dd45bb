"""A table that has been read: its columns, and the numbers in them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from criteria.tables import numerals
from criteria.tables.errors import TableError
from criteria.tables.headings import column_name


@dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    """One column. It holds text if it comes from a text file, and may hold any type if it comes from Parquet."""

    heading: str  # empty if it has none
    position: int  # counted from 0
    values: pa.ChunkedArray
    is_index: bool = False  # whether a Parquet file marks it as the index of a data frame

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
            return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy())
        except pa.ArrowInvalid:  # Arrow is fast, but reads only plain numbers.
            return np.array([numerals.value(text, mark) for text in self.cells.to_pylist()], dtype=float)


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """The columns of a file, in its order. Two may have the same heading: see `by_name`."""

    path: Path
    columns: tuple[Column, ...]
    rows: NDArray[np.int64]  # each row's number in the file, counted from 1
    has_header: bool = True
    repeated_headers: tuple[int, ...] = ()  # the numbers of the rows that were skipped as copies of the header
    delimiter: str | None = None  # None for Parquet

    def by_name(self, columns: Iterable[Column]) -> dict[str, Column]:
        """The columns that a caller uses, by name. Only these need different names."""
        named: dict[str, Column] = {}
        for column in columns:
            if named.setdefault(column.name, column) is not column:
                raise TableError(f"{self.path}: two columns are headed {column.name!r}: give each its own name")
        return named

    def decimal_mark(self, columns: Iterable[Column]) -> str:
        """The decimal mark of these columns.

        The first number that can be read in only one way decides. If there is none, the mark is a comma where the
        delimiter is a semicolon, and otherwise a point.
        """
        usual = "," if self.delimiter == ";" else "."
        ambiguous = None
        for column, row, text in self._cells_with_marks(columns):
            marks = numerals.possible_marks(text)
            if len(marks) == 1:
                return marks[0]
            if marks and usual not in text and ambiguous is None:
                ambiguous = f"row {row}, column {column.name!r}: {text!r}"
        if ambiguous:
            raise TableError(
                f"{self.path}: {ambiguous} could have a decimal mark or a thousands mark. State the decimal mark"
            )
        return usual

    def _cells_with_marks(self, columns: Iterable[Column]) -> Iterator[tuple[Column, int, str]]:
        for column in columns:
            if column.is_text:
                for index in np.flatnonzero(pc.match_substring_regex(column.cells, "[.,]").to_numpy()):
                    yield column, int(self.rows[index]), column.cells[index].as_py()
