"""Reads a file of any of the formats into a `Table`."""

import array
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from criteria.tables import arff, celeba, formats, libsvm, parquet
from criteria.tables.errors import TableError
from criteria.tables.excel import Sheet, read_sheets
from criteria.tables.layout import Source, has_names, top_rows, with_heading, with_names
from criteria.tables.table import Column, Layout, Skipped, Table
from criteria.tables.text import BLANKS, Row, TextFile, check_quotes, long_cells_allowed

_CELLS_AT_ONCE = 100_000
_UNKNOWN = Layout()


def read_table(
    path: Path,
    layout: Layout = _UNKNOWN,
    *,
    expected: Collection[str] = (),
    names: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    guess: Callable[[Source], tuple[Layout, Sequence[str]]] | None = None,
) -> Table:
    """Reads a table. Titles, empty rows and copies of the header are listed in `skipped`. Every other row is kept.

    Args:
        path: Parquet, Excel or ARFF if its suffix says so, and otherwise libsvm or a text file. It may be packed.
        layout: What is known of it. The rest is guessed, and the table's own `layout` is complete.
        expected: Headings, of which the header must have at least one.
        names: The headings of a file that has no header. Parquet, ARFF and libsvm always have their own.
        encoding: That of a text file without a byte order mark. The default is UTF-8.
        decimal: The mark with which a workbook's numbers are turned into text.
        guess: Finds the layout and any names, where neither `expected` nor `names` is known.

    Raises:
        TableError: With the file, the place in it and the cure.
    """

    def located(file: Source) -> tuple[Layout, Sequence[str]]:
        if guess:
            return guess(file)
        if layout.header is not None and (layout.separator or isinstance(file, Sheet)):
            return layout, names
        if layout.header is not None:
            return layout._replace(separator=next(iter(top_rows(file, layout)), ",")), names
        return with_names(file, layout, names) if names else with_heading(file, layout, expected), names

    suffix = formats.inner_suffix(path)
    if suffix in formats.PARQUET_SUFFIXES:
        return parquet.read_parquet(path)
    if suffix not in formats.EXCEL_SUFFIXES:
        text, is_plain = TextFile(path, encoding), bool(names or guess)
        with long_cells_allowed():
            if suffix in formats.ARFF_SUFFIXES:
                return arff.read_arff(text)
            if suffix in formats.LIBSVM_SUFFIXES or (not (is_plain or layout.separator) and libsvm.has_its_rows(text)):
                return libsvm.read_libsvm(text)
            if not is_plain and (own := celeba.located(text)) and layout.header in (None, own[0].header):
                return _read_celeba(text, *own)
            return _read_rows(text, *located(text), Skipped())
    found, errors = [], {}
    for sheet in read_sheets(path, decimal or ".", layout.sheet):  # A workbook may begin with a sheet of notes.
        try:
            found.append((sheet, *located(sheet)))
        except TableError as error:
            errors[sheet] = error
    if not found:
        raise errors[max(errors, key=lambda sheet: len(sheet.cells))]
    skipped = Skipped(tables=[each[0].name for each in found[1:]], sheets=[sheet.name for sheet in errors])
    return _read_rows(*found[0], skipped)


def is_table(path: Path) -> bool:
    """By its name, or else by whether it has the rows of a libsvm file."""
    return formats.has_table_name(path) or ((text := TextFile(path, None)).is_text() and libsvm.has_its_rows(text))


def memory_needed(path: Path, encoding: str | None = None) -> int:
    """About how many bytes the table will take, found without parsing its rows."""
    suffix = formats.inner_suffix(path)
    if suffix in formats.PARQUET_SUFFIXES:
        return 8 * parquet.count_cells(path)
    if suffix in formats.EXCEL_SUFFIXES:  # A workbook is compressed, and its cells are all held as Python's strings.
        return 12 * formats.unpacked_size(path)
    text = TextFile(path, encoding)
    if suffix in formats.ARFF_SUFFIXES:
        return 8 * arff.count_cells(text)
    if suffix in formats.LIBSVM_SUFFIXES or libsvm.has_its_rows(text):
        return 8 * libsvm.count_cells(text)
    return 2 * formats.unpacked_size(path)


def _read_celeba(file: TextFile, layout: Layout, names: Sequence[str]) -> Table:
    table = _read_rows(file, layout, names, Skipped())
    table.skipped.titles.pop(layout.header or 0, None)  # It was read as the header, although it lacks a name.
    return table


def _read_rows(file: Source, layout: Layout, names: Sequence[str], skipped: Skipped) -> Table:
    separator, short_rows = layout.separator or "", list[int]()
    rows = file.rows(separator)
    above = list(itertools.islice(rows, layout.header))
    header = above[-1] if above and (not names or has_names(above[-1], names)) else None
    if not (headings := names or (header.headings if header else ())):
        raise TableError(f"{file.path}: row {layout.header} has no headings: correct header, or name the columns")
    for row in above:
        if len(row.lines) > 1:
            check_quotes(file.path, row, separator, 0)
        if not row.cells:
            skipped.empty_rows.append(row.number)
        elif row is not header:
            skipped.titles[row.number] = " ".join(filter(None, row.cells))
    width = len(headings)
    body = _body(file.path, rows, separator, width, header, skipped, short_rows)
    chunks: list[list[pa.Array]] = [[] for _ in headings]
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
            for position, heading in enumerate(headings)
        ),
        rows=np.asarray(numbers),
        layout=Layout(layout.header, None, file.name) if isinstance(file, Sheet) else Layout(layout.header, separator),
        has_header=header is not None,
        skipped=skipped,
        short_rows=tuple(short_rows),
    )


def _body(
    path: Path, rows: Iterator[Row], separator: str, width: int, header: Row | None, skipped: Skipped, short: list[int]
) -> Iterator[Row]:
    """The rows of values, each with a cell for every column. Adds the other rows to `skipped`."""
    copies = (header.cells, header.headings, ["#", *header.headings]) if header else ()
    for row in rows:
        number, cells, lines = row
        if lines and (len(lines) > 1 or (len(cells) < width and '"' in lines[0])):
            check_quotes(path, row, separator, width)
        # In a table of one column, pandas writes a missing value as "". That is not an empty row.
        if not (cells or (width == 1 and "".join(lines).rstrip("\n") == '""')):
            skipped.empty_rows.append(number)
        elif cells in copies:
            skipped.repeated_headers.append(number)  # Files that were joined end to end repeat it.
        elif len(cells) == width:
            yield row
        elif len(cells) > width or (separator == BLANKS and cells):  # Between blanks, nothing shows a missing cell.
            other = f"row {header.number} has {width}" if header else f"the table has {width} columns"
            cure = "give each column a heading" if len(cells) > width else "write NA for a missing value"
            quote = "text with blanks" if separator == BLANKS else f"cells that have {separator!r} in them"
            problem = f"row {number} has {len(cells)} cells, but {other}"
            raise TableError(f"{path}: {problem}: {cure}, and put quotation marks around {quote}")
        else:
            if lines and sum(line.count(separator) for line in lines) < width - 1:
                short.append(number)
            cells.extend([""] * (width - len(cells)))
            yield row
