"""Decodes a text file and splits it into rows of cells."""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from criteria.tables.errors import EncodingError, TableError
from criteria.tables.formats import open_bytes
from criteria.tables.numerals import is_number_or_missing, is_numeral

BLANKS = " "  # as a delimiter: any run of spaces and tabs
_END = "\r\n"  # No line of the file is equal to this, because line ends are translated.


class Row(NamedTuple):
    """A row of a text file, numbered from 1 as a spreadsheet would number it."""

    number: int
    cells: list[str]  # without the spaces around each cell, and without empty cells at the end
    lines: list[str]  # as they are in the file: more than one if a quoted cell has a line break

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class TextFile:
    """A text file that can be read several times, one line at a time."""

    delimiters = "\t;|," + BLANKS

    def __init__(self, path: Path, encoding: str | None) -> None:
        with open_bytes(path) as file:
            start = file.read(3)
        if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            encoding = "UTF-16"
        elif encoding is None or start == codecs.BOM_UTF8:
            encoding = "UTF-8"
        self.path, self.encoding = path, encoding

    def lines(self) -> Iterator[str]:
        codec = "utf-8-sig" if self.encoding == "UTF-8" else self.encoding
        try:
            with open_bytes(self.path) as raw, io.TextIOWrapper(raw, codec) as file:
                yield from file
        except LookupError:
            raise TableError(f"{self.path}: {codec!r} is not a text encoding: name one such as cp1252") from None
        except UnicodeError as error:
            # A missing byte order mark is the one error that has no position.
            row = self._first_undecodable_line(codec) if isinstance(error, UnicodeDecodeError) else 1
            raise EncodingError(self.path, row, self.encoding) from None

    def check_is_text(self) -> None:
        """UTF-16 without its byte order mark, and binary files, have many zero bytes."""
        start = "".join(itertools.islice(self.lines(), 20))
        if start.count("\0") > len(start) / 5:
            raise TableError(f"{self.path}: it is not {self.encoding} text: save the file as 'CSV UTF-8'")

    def rows(self, delimiter: str, line_limit: int | None = None) -> Iterator[Row]:
        """Every row, even an empty one. Quotation marks are read leniently: see `check_quotes`."""
        lines: list[str] = []

        def record_lines() -> Iterator[str]:
            # A quotation mark that is never closed takes in the extra line, which is how `check_quotes` sees it.
            for line in itertools.chain(itertools.islice(self.lines(), line_limit), [_END]):
                lines.append(line)
                yield line

        number = 0
        try:
            for number, raw in enumerate(_split(record_lines(), delimiter, strict=False), start=1):
                cells = list(map(str.strip, raw))
                while cells and not cells[-1]:
                    cells.pop()
                if lines[0] != _END:
                    yield Row(number, cells, lines)
                lines = []
        except csv.Error as error:
            raise self._quote_error(number + 1, error) from None

    def check_quotes(self, row: Row, delimiter: str, width: int) -> None:
        """Refuses a misplaced quotation mark that may have joined rows, or cells of a row that should have `width`.

        Other misplaced marks, as in ``"big" model``, do no harm and are accepted.
        """
        first, *others = row.lines
        joins_rows = any(map(str.strip, others))
        is_cut_off = bool(others) and not first.endswith("\n")
        joins_cells = len(row.cells) < width and any(delimiter in cell for cell in row.cells)
        if joins_rows or is_cut_off or joins_cells:
            spaces_after_quote = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|$)')
            try:
                list(_split([spaces_after_quote.sub("", line) for line in row.lines], delimiter, strict=True))
            except csv.Error as error:
                raise self._quote_error(row.number, error) from None
        if width and joins_rows and (whole := _count_whole_rows(row, delimiter, width)) > 1:
            raise TableError(
                f"{self.path}: row {row.number}: a quotation mark joins {whole:,} lines that look like rows "
                "into one: remove the stray quotation mark"
            )

    def _first_undecodable_line(self, codec: str) -> int:
        with open_bytes(self.path) as raw, io.TextIOWrapper(raw, codec, errors="replace") as file:
            return next((number for number, line in enumerate(file, start=1) if "\ufffd" in line), 1)

    def _quote_error(self, row: int, error: csv.Error) -> TableError:
        return TableError(f"{self.path}: row {row}: {error}: look for a stray quotation mark")


def without_comment_sign(row: Row) -> Row:
    """numpy.savetxt starts its header with "# "."""
    if row.cells and row.cells[0].startswith("# "):
        return row._replace(cells=[row.cells[0][2:], *row.cells[1:]])
    if row.cells[:1] == ["#"] and re.match(r"# +[^\s,;|]", "".join(row.lines[:1])):
        return row._replace(cells=row.cells[1:])
    return row


@contextlib.contextmanager
def long_cells_allowed() -> Iterator[None]:
    """The csv module refuses cells of more than 131,072 characters, and its limit is global."""
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _count_whole_rows(row: Row, delimiter: str, width: int) -> int:
    """How many of its lines have the cells and the numbers of a whole row, if quotation marks are plain text.

    Two stray marks make a valid cell of all the rows between them. A note of several lines has at most one such line.
    """
    numbers = sum(map(is_numeral, row.cells))
    lines = (line.replace('"', "").split(None if delimiter == BLANKS else delimiter) for line in row.lines)
    rows = ([cell.strip() for cell in cells] for cells in lines)
    return sum(
        sum(not cell or is_number_or_missing(cell) for cell in cells) >= numbers
        for cells in rows
        if len(cells) >= width and not any(cells[width:])
    )


def _split(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    if delimiter == BLANKS:
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
