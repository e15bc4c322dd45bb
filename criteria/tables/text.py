"""The rows of a text file. Python's own `json`, `io` and `csv` find its encoding and separator, and split its cells."""

import contextlib
import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from criteria.tables.errors import EncodingError, TableError
from criteria.tables.formats import open_bytes
from criteria.tables.numerals import is_number_or_missing, is_numeral

BLANKS = " "  # as a separator: any run of spaces and tabs
SEPARATORS = "\t;|,"  # The comma comes last, because it is also a decimal mark.
_END = "\r\n"  # No line of the file is equal to this, because line ends are translated.


class Row(NamedTuple):
    """A row, numbered from 1 as a spreadsheet would number it."""

    number: int
    cells: list[str]  # without the spaces around each cell, and without empty cells at the end
    lines: list[str]  # as they are in a text file: more than one if a quoted cell has a line break

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def headings(self) -> list[str]:
        """Its cells without the "# " that numpy.savetxt puts before a header."""
        if self.cells and self.cells[0].startswith("# "):
            return [self.cells[0][2:], *self.cells[1:]]
        has_sign = self.cells[:1] == ["#"] and re.match(r"# +[^\s,;|]", "".join(self.lines[:1]))
        return self.cells[1:] if has_sign else self.cells


class TextFile:
    """A text file that can be read several times. A byte order mark overrides the stated `encoding`."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        with open_bytes(path) as file:
            marked = json.detect_encoding(file.read(4))
        self.path, self.encoding = path, encoding if encoding and marked == "utf-8" else marked

    def lines(self, errors: str = "strict") -> Iterator[str]:
        try:
            with open_bytes(self.path) as raw, io.TextIOWrapper(raw, self.encoding, errors) as file:
                yield from file
        except LookupError:
            raise TableError(
                f"{self.path}: {self.encoding!r} is not a text encoding: name one such as cp1252"
            ) from None
        except UnicodeError:
            lines = self.lines("replace") if errors == "strict" else ()
            row = next((number for number, line in enumerate(lines, start=1) if "\ufffd" in line), 1)
            raise EncodingError(self.path, row, self.encoding.upper().removesuffix("-SIG")) from None

    def is_text(self) -> bool:
        """By its start alone, because a file that is not text may be one line of any length."""
        with open_bytes(self.path) as file:
            return "\0" not in file.read(4096).decode(self.encoding, "replace")

    def separators(self, line_limit: int) -> set[str]:
        """Those that the lines at the top have. A title may have another one than the table."""
        sniffer, found = csv.Sniffer(), set()
        sniffer.preferred = list(SEPARATORS)
        for line in itertools.islice(filter(str.strip, self.lines()), line_limit):
            with contextlib.suppress(csv.Error):
                found.add(sniffer.sniff(line[:500], SEPARATORS).delimiter)
        return found

    def rows(self, separator: str) -> Iterator[Row]:
        """Every row, even an empty one. Quotation marks are read leniently: see `check_quotes`."""
        lines: list[str] = []

        def recorded() -> Iterator[str]:
            # A quotation mark that is never closed takes in the extra line, which is how `check_quotes` sees it.
            for line in itertools.chain(self.lines(), [_END]):
                lines.append(line)
                yield line

        for number, raw in enumerate(_split(recorded(), separator, strict=False), start=1):
            cells = list(map(str.strip, raw))
            while cells and not cells[-1]:
                cells.pop()
            if lines[0] != _END:
                yield Row(number, cells, lines)
            lines = []


def check_quotes(path: Path, row: Row, separator: str, width: int) -> None:
    """Refuses a misplaced quotation mark that may have joined rows, or cells of a row that should have `width`.

    Other misplaced marks, as in ``"big" model``, do no harm and are accepted.
    """
    first, *others = row.lines
    joins_rows = any(map(str.strip, others))
    is_cut_off = bool(others) and not first.endswith("\n")
    if joins_rows or is_cut_off or (len(row.cells) < width and any(separator in cell for cell in row.cells)):
        spaces_after_quote = re.compile(rf'(?<=") +(?={re.escape(separator)}|$)')
        try:
            list(_split([spaces_after_quote.sub("", line) for line in row.lines], separator, strict=True))
        except csv.Error as error:
            raise TableError(f"{path}: row {row.number}: {error}: look for a stray quotation mark") from None
    # Two stray marks make a valid cell of all the rows between them. In a note, at most one line looks like a row.
    numbers = sum(map(is_numeral, row.cells)) if width and joins_rows else None
    if numbers is not None and (whole := sum(_is_row(line, separator, width, numbers) for line in row.lines)) > 1:
        problem = f"a quotation mark joins {whole:,} lines that look like rows into one"
        raise TableError(f"{path}: row {row.number}: {problem}: remove the stray quotation mark")


@contextlib.contextmanager
def long_cells_allowed() -> Iterator[None]:
    """The csv module refuses cells of more than 131,072 characters, and its limit is global."""
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _is_row(line: str, separator: str, width: int, numbers: int) -> bool:
    cells = [cell.strip() for cell in line.replace('"', "").split(None if separator == BLANKS else separator)]
    has_numbers = sum(not cell or is_number_or_missing(cell) for cell in cells) >= numbers
    return has_numbers and len(cells) >= width and not any(cells[width:])


def _split(lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    if separator == BLANKS:
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
