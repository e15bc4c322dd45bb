"""Reads a CSV or Parquet file into a `Table`."""

import array
import contextlib
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from criteria.tables.errors import TableError
from criteria.tables.layout import Layout, find_layout
from criteria.tables.table import Column, Table
from criteria.tables.text import Row, TextFile

_PARQUET_SUFFIXES = (".parquet", ".pq")
_CELLS_AT_ONCE = 500_000


def read_table(
    path: Path, *, expected: Collection[str] = (), encoding: str | None = None, decimal: str | None = None
) -> Table:
    """Reads a table. Titles, empty rows and copies of the header are skipped, and every other row is kept.

    Args:
        path: A Parquet file if its suffix is ``.parquet`` or ``.pq``, and otherwise a text file.
        expected: Headings, of which a text file's header must have at least one. If none are given, the header is
            the row above the numbers and may be missing, and a text file without numbers gives an empty table.
        encoding: That of a text file without a byte order mark. The default is UTF-8.
        decimal: The decimal mark, if it is known. It decides whether ``0,5`` is one cell or two.

    Raises:
        TableError: With the file, the place in it and the cure.
    """
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return _read_parquet(path)
    file = TextFile(path, encoding)
    layout = find_layout(file, expected, decimal)
    return _read_text(file, layout) if layout else Table(path=path, columns=(), rows=np.arange(0), has_header=False)


def memory_needed(path: Path) -> int:
    """About how many bytes the table will take, found without reading its rows."""
    if path.suffix.lower() not in _PARQUET_SUFFIXES:
        return 2 * path.stat().st_size
    with _open_parquet(path) as file:
        return int(8 * file.metadata.num_rows * file.metadata.num_columns)


def _read_text(file: TextFile, layout: Layout) -> Table:
    repeated_headers: list[int] = []
    body = _body(file, layout, repeated_headers)
    width = len(layout.headings)
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    numbers = array.array("q")
    while True:
        # A few rows at a time, because Python's strings take ten times the memory of Arrow's.
        cells: list[str] = []
        for row in itertools.islice(body, 1 + _CELLS_AT_ONCE // width):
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
        repeated_headers=tuple(repeated_headers),
        delimiter=layout.delimiter,
    )


def _body(file: TextFile, layout: Layout, repeated_headers: list[int]) -> Iterator[Row]:
    """The rows of values, each with a cell for every column. Adds the skipped copies of the header to the list."""
    width, start = len(layout.headings), layout.body_start
    header = layout.first.cells if layout.has_header else None
    for row in file.rows(layout.delimiter):
        number, cells, lines = row
        if len(lines) > 1 or (len(cells) < width and '"' in lines[0]):
            file.check_quotes(row, layout.delimiter, width if number >= start else 0)
        # In a table of one column, pandas writes a missing value as "". That is not an empty row.
        if number < start or not (cells or (width == 1 and lines[0].rstrip("\n") == '""')):
            continue
        if cells == header:  # Files that were joined end to end repeat it.
            repeated_headers.append(number)
            continue
        if len(cells) > width:
            raise TableError(
                f"{file.path}: row {number} has {len(cells)} cells, but row {layout.first.number} has {width}: "
                "give each column a heading, and put semicolons between numbers that have decimal commas"
            )
        if len(cells) < width:
            cells.extend([""] * (width - len(cells)))
        yield row


def _read_parquet(path: Path) -> Table:
    with _open_parquet(path) as file:
        stored = file.read()
    index = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    columns = tuple(
        Column(heading=name.strip(), position=position, values=stored.column(position), is_index=name in index)
        for position, name in enumerate(stored.column_names)
    )
    return Table(path=path, columns=columns, rows=np.arange(1, len(stored) + 1))


@contextlib.contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    path.open("rb").close()  # For a missing or forbidden file, Python's error is clearer than Arrow's.
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"{path} is cut off, or is not a Parquet file ({error}): save it again") from None
