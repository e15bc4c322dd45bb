"""Reads a Parquet file, or a table in memory, with what pandas recorded about its columns."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from criteria.tables.errors import TableError
from criteria.tables.formats import open_seekable
from criteria.tables.table import Column, Table


def read_parquet(path: Path) -> Table:
    with _open(path) as file:
        return from_arrow(file.read(), path)


def count_cells(path: Path) -> int:
    with _open(path) as file:
        return int(file.metadata.num_rows * file.metadata.num_columns)


def from_arrow(stored: pa.Table, path: Path) -> Table:
    """`path` names the table in messages."""
    pandas = stored.schema.pandas_metadata or {}
    # Parquet itself keeps only categories of text. Those of numbers come back as plain numbers.
    categorical = [
        each.get("field_name") for each in pandas.get("columns", []) if each.get("pandas_type") == "categorical"
    ]
    columns = tuple(
        Column(
            heading=field.name.strip(),
            position=position,
            values=stored.column(position),
            is_index=field.name in pandas.get("index_columns", []),
            is_categorical=field.name in categorical or pa.types.is_dictionary(field.type),
        )
        for position, field in enumerate(stored.schema)
    )
    return Table(path=path, columns=columns, rows=np.arange(1, len(stored) + 1))


@contextlib.contextmanager
def _open(path: Path) -> Iterator[pq.ParquetFile]:
    with open_seekable(path) as stream:
        try:
            with pq.ParquetFile(stream) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise TableError(f"{path} is cut off, or is not a Parquet file ({error}): save it again") from None
