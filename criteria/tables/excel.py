"""Reads the rows of an Excel workbook's sheets, as text."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from criteria.tables.errors import TableError
from criteria.tables.formats import open_seekable
from criteria.tables.text import Row

_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, TypeError, SyntaxError)


@dataclass(frozen=True)
class Sheet:
    path: Path
    name: str
    cells: list[list[str]]
    delimiters = "\t"

    def rows(self, delimiter: str, line_limit: int | None = None) -> Iterator[Row]:
        """As `TextFile.rows`. A sheet's cells need no delimiter."""
        return (Row(number, list(row), []) for number, row in enumerate(self.cells[:line_limit], start=1))


def read_sheets(path: Path, mark: str) -> list[Sheet]:
    """The sheets that have cells, with the hidden ones last. A formula gives the value that was saved with it."""
    import openpyxl  # Only here, so that other tables are read without it.

    sheets = []
    with open_seekable(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it cannot keep
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
                sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
                rows = [_trimmed([_text(value, mark) for value in row]) for row in sheet.iter_rows(values_only=True)]
                if _trimmed(rows):
                    sheets.append(Sheet(path, sheet.title, rows))
        except _DAMAGED as error:
            raise TableError(f"{path} is cut off, or is not an Excel workbook ({error}): save it again") from None
    return sheets


def _text(value: object, mark: str) -> str:
    return "" if value is None else repr(value).replace(".", mark) if isinstance(value, float) else str(value).strip()


def _trimmed(items: list[Any]) -> list[Any]:
    """Removes the empty cells or rows at the end, which a sheet lists if they have a colour."""
    while items and not items[-1]:
        items.pop()
    return items
