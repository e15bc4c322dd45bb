"""Reads a text file, an Excel workbook or a Parquet file into a `Table`."""

import array
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from criteria.tables import formats, parquet
from criteria.tables.errors import TableError
from criteria.tables.excel import Sheet, read_sheets
from criteria.tables.headerless import layout_for_names
from criteria.tables.layout import Layout, Source, find_layout
from criteria.tables.table import Column, Skipped, Table
from criteria.tables.text import BLANKS, Row, TextFile, long_cells_allowed, without_comment_sign

_CELLS_AT_ONCE = 100_000


def read_table(
    path: Path,
    *,
    expected: Collection[str] = (),
    names: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
) -> Table:
    """Reads a table. Titles, empty rows and copies of the header are listed in `skipped`. Every other row is kept.

    Args:
        path: Parquet or Excel if its suffix says so, and otherwise a text file. It may be packed.
        expected: Headings, of which the header must have at least one. If none are given, the header is the row above
            the numbers and may be missing, and a text file without numbers gives an empty table.
        names: The headings of a file that has no header. Parquet always has its own.
        encoding: That of a text file without a byte order mark. The default is UTF-8.
        decimal: The decimal mark, if it is known. It decides whether ``0,5`` is one cell or two.

    Raises:
        TableError: With the file, the place in it and the cure.
    """
    suffix = formats.inner_suffix(path)
    if suffix in formats.PARQUET_SUFFIXES:
        return parquet.read_parquet(path)
    sheets = read_sheets(path, decimal or ".") if (is_excel := suffix in formats.EXCEL_SUFFIXES) else []
    sources: Sequence[Source] = sheets if is_excel else [TextFile(path, encoding)]
    errors = []
    with long_cells_allowed():
        for file in sources:  # A workbook may begin with a sheet of notes.
            try:
                layout = layout_for_names(file, names) if names else find_layout(file, expected, decimal)
            except TableError as error:
                errors.append((len(file.cells) if isinstance(file, Sheet) else 0, error))
                continue
            if layout:
                return _read_rows(file, layout, Skipped(sheets=[sheet.name for sheet in sheets if sheet is not file]))
    if errors:
        raise max(errors, key=lambda pair: pair[0])[1]  # that of the longest sheet
    return Table(path=path, columns=(), rows=np.arange(0), has_header=False)


def memory_needed(path: Path) -> int:
    """About how many bytes the table will take, found without parsing its rows."""
    suffix = formats.inner_suffix(path)
    if suffix in formats.PARQUET_SUFFIXES:
        return 8 * parquet.count_cells(path)
    # A workbook is compressed, and its cells are all held as Python's strings.
    return (12 if suffix in formats.EXCEL_SUFFIXES else 2) * formats.unpacked_size(path)


def _read_rows(file: Source, layout: Layout, skipped: Skipped) -> Table:
    short_rows: list[int] = []
    body = _body(file, layout, skipped, short_rows)
    width = len(layout.headings)
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    numbers = array.array("q")
    while True:
        # A few rows at a time, because Python's strings take ten times the memory of Arrow's.
        cells: list[str] = []
        for row in itertools.islice(body, 1000 + _CELLS_AT_ONCE // width):
            numbers.append(row.number)
            cells += row.cells
        if not cells:
            break
        for position, column in enumerate(chunks):
            column.append(pa.array(cells[position::width], pa.string()))
    return Table(
        path=file.path,
        columns=tuple(
            Column(heading=heading, position=position, values=pa.chunked_array(chunks[position], pa.string()))
            for position, heading in enumerate(layout.headings)
        ),
        rows=np.asarray(numbers),
        has_header=layout.has_header,
        skipped=skipped,
        short_rows=tuple(short_rows),
        delimiter=layout.delimiter,
        sheet=file.name if isinstance(file, Sheet) else None,
    )


def _body(file: Source, layout: Layout, skipped: Skipped, short_rows: list[int]) -> Iterator[Row]:
    """The rows of values, each with a cell for every column. Adds the other rows to `skipped`."""
    width, start, delimiter = len(layout.headings), layout.body_start, layout.delimiter
    header = layout.first.cells if layout.has_header else None
    for row in file.rows(delimiter):
        number, cells, lines = row
        if lines and (len(lines) > 1 or (len(cells) < width and '"' in lines[0])):
            assert isinstance(file, TextFile)
            file.check_quotes(row, delimiter, width if number >= start else 0)
        # In a table of one column, pandas writes a missing value as "". That is not an empty row.
        if not (cells or (width == 1 and number >= start and "".join(lines).rstrip("\n") == '""')):
            skipped.empty_rows.append(number)
        elif number < start:
            if not (layout.has_header and number == layout.first.number):
                skipped.titles[number] = " ".join(filter(None, cells))
        elif cells == header or (cells and cells[0][:1] == "#" and without_comment_sign(row).cells == header):
            skipped.repeated_headers.append(number)  # Files that were joined end to end repeat it.
        else:
            if len(cells) != width:
                _check_width(file.path, row, layout)
                if lines and sum(line.count(delimiter) for line in lines) < width - 1:
                    short_rows.append(number)
                cells.extend([""] * (width - len(cells)))
            yield row


def _check_width(path: Path, row: Row, layout: Layout) -> None:
    width = len(layout.headings)
    other = f"{width} columns are named" if layout.given else f"row {layout.first.number} has {width}"
    problem = f"{path}: row {row.number} has {len(row.cells)} cells, but {other}"
    if layout.delimiter == BLANKS and row.cells:  # Nothing shows which cell is missing.
        cure = "give each column a heading" if len(row.cells) > width else "write NA for a missing value"
        raise TableError(f"{problem}: {cure}, and put quotation marks around text with blanks")
    if len(row.cells) > width:
        raise TableError(
            f"{problem}: give each column a heading, and put semicolons between numbers that have decimal commas"
        )
