"""The reader of tables in text, Excel, Parquet, ARFF and libsvm files. The caller says what a column means.

This package is not public. It imports pyarrow and numpy, so the rest of `criteria` imports it only when it is needed.
"""

from criteria.tables.errors import EncodingError, MissingHeadingError, NoHeaderError, TableError
from criteria.tables.libsvm import widened
from criteria.tables.parquet import from_arrow
from criteria.tables.reader import is_table, memory_needed, read_table
from criteria.tables.table import Column, Layout, Table, is_id_heading, normalize_heading
from criteria.tables.totals import find_totals

__all__ = [
    "Column",
    "EncodingError",
    "Layout",
    "MissingHeadingError",
    "NoHeaderError",
    "Table",
    "TableError",
    "find_totals",
    "from_arrow",
    "is_id_heading",
    "is_table",
    "memory_needed",
    "normalize_heading",
    "read_table",
    "widened",
]
