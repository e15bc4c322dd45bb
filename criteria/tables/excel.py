"""Reads the rows of an Excel workbook's first sheet, as text."""

import itertools
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from criteria.tables.errors import TableError
from criteria.tables.formats import open_seekable
from criteria.tables.text import Row

_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, TypeError, SyntaxError)


class Sheet:
    """The first visible sheet that has any cells. A formula gives the value that was saved with it."""

    delimiters = "\t"

    def __init__(self, path: Path, mark: str) -> None:
        import openpyxl  # Only here, so that other tables are read without it.

        self.path, self._mark = path, mark
        self._rows: list[list[str]] = []
        self.name, self.other_sheets = "", list[str]()
        with open_seekable(path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it cannot keep
            try:
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
                for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
                    sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
                    rows = map(self._cells, sheet.iter_rows(values_only=True))
                    if not any(self._rows):
                        self.name, self._rows = sheet.title, list(rows)
                    elif any(rows):
                        self.other_sheets.append(sheet.title)
            except _DAMAGED as error:
                raise TableError(f"{path} is cut off, or is not an Excel workbook ({error}): save it again") from None
        while self._rows and not self._rows[-1]:  # A sheet lists rows that only have a colour.
            self._rows.pop()

    def rows(self, delimiter: str, line_limit: int | None = None) -> Iterator[Row]:
        """As `TextFile.rows`. A sheet's cells need no delimiter."""
        numbered = enumerate(itertools.islice(self._rows, line_limit), start=1)
        return (Row(number, list(cells), []) for number, cells in numbered)

    def _cells(self, values: tuple[object, ...]) -> list[str]:
        cells = [
            "" if value is None else repr(value).replace(".", self._mark) if isinstance(value, float) else str(value)
            for value in values
        ]
        cells = list(map(str.strip, cells))
        while cells and not cells[-1]:
            cells.pop()
        return cells
