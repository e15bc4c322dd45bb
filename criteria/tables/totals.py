"""Finds a row of totals or means, which a spreadsheet has under its values and which is no example."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from criteria.tables.table import Table

_WORD = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|mean|average|avg|all|overall)( \w+)?\W*", re.IGNORECASE)
_LAST_ROWS = 5
_FEWEST_TERMS = 5  # With fewer, a value may be the sum of the others by chance.


def find_totals(table: Table, columns: Sequence[NDArray[np.float64]]) -> int | None:
    """The number of such a row among the last ones. `columns` are the table's numbers, with NaN in the gaps."""
    count = len(table.rows)
    for index in range(max(2, count - _LAST_ROWS), count):
        filled = [column for column in columns if np.isfinite(column[index])]
        if _is_named(table, index):
            is_found = 2 * sum(_is_near_sum_or_mean(column, index) for column in filled) > len(filled)
        else:
            is_found = index == count - 1 and bool(filled) and all(_is_exact_sum(column) for column in filled)
        if is_found:
            return int(table.rows[index])
    return None


def _is_named(table: Table, index: int) -> bool:
    """Whether a cell says so, with a word that is not one of its column's values in the rows above."""
    texts = ((column, column.cells[index].as_py()) for column in table.columns if column.is_text)
    return any(_WORD.fullmatch(text) and column.cells.index(text).as_py() == index for column, text in texts)


def _is_near_sum_or_mean(column: NDArray[np.float64], index: int) -> bool:
    """The row may have been rounded."""
    value, above = column[index], column[:index][np.isfinite(column[:index])]
    if not above.size:
        return False
    is_mean = abs(value - above.mean()) < max(0.05 * above.std(), 1e-9 * abs(value))
    return bool(is_mean or abs(value - above.sum()) < 0.01 * abs(value))


def _is_exact_sum(column: NDArray[np.float64]) -> bool:
    value, above = column[-1], column[:-1][np.isfinite(column[:-1])]
    if np.count_nonzero(above > 0) < _FEWEST_TERMS or value <= above.max():
        return False
    return bool(abs(value - above.sum()) <= 1e-4 * value)
