"""The reader of CSV and Parquet tables, for loss files and for data sets. What a column means is left to the caller.

This package is not public. It imports pyarrow and numpy, so the rest of `criteria` imports it only when it is needed.
"""

from criteria.tables.errors import AmbiguousCommaError, EncodingError, MissingHeadingError, TableError
from criteria.tables.headings import is_id_heading, normalize_heading
from criteria.tables.reader import memory_needed, read_table
from criteria.tables.table import Column, Table

__all__ = [
    "AmbiguousCommaError",
    "Column",
    "EncodingError",
    "MissingHeadingError",
    "Table",
    "TableError",
    "is_id_heading",
    "memory_needed",
    "normalize_heading",
    "read_table",
]
