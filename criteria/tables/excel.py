"""Reads the rows of an Excel workbook's sheets, as text."""

import contextlib
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from criteria.tables.errors import TableError
from criteria.tables.formats import open_seekable
from criteria.tables.table import Column, Table
from criteria.tables.text import Row

_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, TypeError, SyntaxError)


@dataclass(frozen=True, eq=False)
class Sheet:
    path: Path
    name: str
    cells: list[list[str]]

    def rows(self, separator: str) -> Iterator[Row]:
        """As `TextFile.rows`. A sheet's cells need no separator."""
        return (Row(number, list(row), []) for number, row in enumerate(self.cells, start=1))


def read_sheets(path: Path, mark: str, only: str | None) -> list[Sheet]:
    """The sheets that have cells, with the hidden ones last. A formula gives the value that was saved with it."""
    sheets = []
    with _workbook(path, read_only=True, data_only=True) as book:
        for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
            if only in (None, sheet.title):
                sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
                rows = [_trimmed([_text(value, mark) for value in row]) for row in sheet.iter_rows(values_only=True)]
                sheets += [Sheet(path, sheet.title, rows)] if _trimmed(rows) else []
    if not sheets:
        problem = f"has no sheet {only!r} with cells" if only else "is empty"
        raise TableError(f"{path} {problem}. Its sheets are {', '.join(map(repr, book.sheetnames))}")
    return sheets


def refuse_lost_values(table: Table, columns: list[Column]) -> None:
    """Refuses cells of a sheet that are not as empty as they seem: merged ones, and formulas that were never computed.

    Programs other than spreadsheets save a formula with no value, or with 0.
    """
    texts = {column: column.cells.to_pylist() for column in columns} if table.layout.sheet else {}
    if not (doubtful := {column: own for column, own in texts.items() if "" in own or set(own) == {"0"}}):
        return
    with _workbook(table.path) as book, _workbook(table.path, data_only=True) as saved:
        sheet, values = book[table.layout.sheet], saved[table.layout.sheet]
    for column, own in doubtful.items():
        is_zero = set(own) == {"0"}
        for row in (int(row) for row, text in zip(table.rows, own, strict=True) if is_zero or not text):
            cell, place = sheet.cell(row, column.position + 1), f"{table.path}: row {row}, column {column.name!r}"
            for cells in (each for each in sheet.merged_cells.ranges if cell.coordinate in each and not is_zero):
                raise TableError(f"{place}: the cells {cells} are merged: unmerge them, and give each its own value")
            if cell.data_type == "f" and values[cell.coordinate].data_type == "n":
                cure = "open the workbook in Excel or LibreOffice, recalculate it, and paste the results as values"
                raise TableError(f"{place}: the formula in {cell.coordinate} was saved without its value: {cure}")


@contextlib.contextmanager
def _workbook(path: Path, **options: bool) -> Iterator[Any]:
    import openpyxl  # Only here, so that other tables are read without it.

    with open_seekable(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it cannot keep
        try:
            yield openpyxl.load_workbook(file, **options)
        except _DAMAGED as error:
            raise TableError(f"{path} is cut off, or is not an Excel workbook ({error}): save it again") from None


def _text(value: object, mark: str) -> str:
    return "" if value is None else repr(value).replace(".", mark) if isinstance(value, float) else str(value).strip()


def _trimmed(items: list[Any]) -> list[Any]:
    """Removes the empty cells or rows at the end, which a sheet lists if they have a colour."""
    while items and not items[-1]:
        items.pop()
    return items
