"""Reads a libsvm (SVMlight) file with scikit-learn. The row `-1 3:0.5` has the label -1, and 0.5 for `x3`."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from criteria.tables.errors import TableError
from criteria.tables.table import Column, Table
from criteria.tables.text import TextFile

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_ROW = re.compile(rf"{_NUMBER}(,{_NUMBER})*(\s+qid:\d+)?(\s+\d+:{_NUMBER})+")
_FEATURE = re.compile(r"x\d+")
_ROWS_TRIED = 20


def has_its_rows(file: TextFile) -> bool:
    """Whether most of the first rows are of this format. Its files have any suffix or none, as a9a and a9a.t do."""
    rows = [text for _, text in itertools.islice(_rows(file, "replace"), _ROWS_TRIED)]
    rows = [text for text in rows if not re.fullmatch(r"[-+.\d]+", text)]  # a label whose features are all 0
    # A table of counts and times of day has such rows too, under its header.
    is_row = [bool(_ROW.fullmatch(text)) for text in rows]
    return 2 * sum(is_row) > len(rows) and ":" in rows[0]


def read_libsvm(file: TextFile) -> Table:
    """The columns are `label`, any `query_id`, and one for each index up to the highest."""
    rows = dict(_rows(file))
    try:
        features, labels, queries = _parsed(rows.values())
    except (ValueError, OverflowError):
        raise _error(file, list(rows.items())) from None
    if len(queries) not in (0, len(labels)):
        raise TableError(f"{file.path}: only {len(queries):,} of {len(labels):,} rows have a qid: give each row one")
    first = 0 if 0 in features.indices else 1  # libsvm counts from 1, and scikit-learn writes from 0
    dense = features.toarray(order="F")
    named = {"label": labels} | ({"query_id": queries} if len(queries) else {})
    named |= {f"x{index}": dense[:, index] for index in range(first, dense.shape[1])}
    columns = tuple(_column(name, position, values) for position, (name, values) in enumerate(named.items()))
    return Table(path=file.path, columns=columns, rows=np.fromiter(rows, np.int64), is_libsvm=True)


def widened(table: Table, like: Table) -> Table:
    """With zeros for the features that only `like` has, as a libsvm file does not say how many there are."""
    if not table.is_libsvm:
        return table
    own, zeros = {column.name for column in table.columns}, np.zeros(len(table.rows))
    lacking = [each.name for each in like.columns if _FEATURE.fullmatch(each.name) and each.name not in own]
    added = (_column(name, position, zeros) for position, name in enumerate(lacking, start=len(table.columns)))
    return replace(table, columns=(*table.columns, *added))


def count_cells(file: TextFile) -> int:
    """With the zeros that the rows leave out."""
    last = [text.rsplit(None, 1)[-1].partition(":") for _, text in _rows(file)]
    return len(last) * (1 + max((int(index) for index, colon, _ in last if colon and index.isdecimal()), default=0))


def _rows(file: TextFile, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """Each with its line's number, and without comments."""
    for number, line in enumerate(file.lines(errors), start=1):
        if text := line.partition("#")[0].strip():
            yield number, text


def _parsed(rows: Iterable[str]) -> Any:
    from sklearn.datasets import load_svmlight_file  # Only here, as it takes a second.

    return load_svmlight_file(io.BytesIO("\n".join(rows).encode()), zero_based=True, query_id=True)


def _error(file: TextFile, rows: Sequence[tuple[int, str]]) -> TableError:
    """scikit-learn does not say which row is wrong, so the rows are halved until one is left."""
    while len(rows) > 1:
        half = len(rows) // 2
        try:
            _parsed(text for _, text in rows[:half])
            rows = rows[half:]
        except (ValueError, OverflowError):
            rows = rows[:half]
    [(number, text)] = rows
    cure = "write one number as the label, and then index:value with rising indices, as in -1 3:0.5 7:1"
    return TableError(f"{file.path}, row {number} ({text[:60]!r}): this is no row of a libsvm file: {cure}")


def _column(name: str, position: int, values: Any) -> Column:
    return Column(heading=name, position=position, values=pa.chunked_array([values]))
