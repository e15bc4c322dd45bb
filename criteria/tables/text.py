"""Decodes a text file and splits it into rows of cells."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from criteria.tables.errors import EncodingError, TableError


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

    def __init__(self, path: Path, encoding: str | None) -> None:
        with path.open("rb") as file:
            start = file.read(3)
        if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            encoding = "UTF-16"
        elif encoding is None or start == codecs.BOM_UTF8:
            encoding = "UTF-8"
        self.path, self.encoding = path, encoding

    def lines(self) -> Iterator[str]:
        codec = "utf-8-sig" if self.encoding == "UTF-8" else self.encoding
        try:
            with self.path.open(encoding=codec) as file:
                yield from file
        except LookupError:
            raise TableError(f"{self.path}: {codec!r} is not a text encoding: name one such as cp1252") from None
        except UnicodeError as error:
            # A missing byte order mark is the one error that has no position.
            text = self.path.read_text(codec, errors="replace") if isinstance(error, UnicodeDecodeError) else ""
            raise EncodingError(self.path, text.partition("\ufffd")[0].count("\n") + 1, self.encoding) from None

    def rows(self, delimiter: str, line_limit: int | None = None) -> Iterator[Row]:
        """Every row, even an empty one. Quotation marks are read leniently: see `check_quotes`."""
        lines: list[str] = []

        def record_lines() -> Iterator[str]:
            # A quotation mark that is never closed takes in the extra line, which is how `check_quotes` sees it.
            for line in itertools.chain(itertools.islice(self.lines(), line_limit), ["\n"]):
                lines.append(line)
                yield line

        number = 0
        try:
            for number, raw in enumerate(_split(record_lines(), delimiter, strict=False), start=1):
                cells = list(map(str.strip, raw))
                if cells and cells[0].startswith("# "):  # numpy.savetxt starts its header with this.
                    cells[0] = cells[0][2:]
                elif delimiter == " " and cells[:1] == ["#"]:
                    del cells[0]
                while cells and not cells[-1]:
                    cells.pop()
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

    def _quote_error(self, row: int, error: csv.Error) -> TableError:
        return TableError(f"{self.path}: row {row}: {error}: look for a stray quotation mark")


def _split(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
