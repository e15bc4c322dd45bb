"""Finds the columns that name or number the rows.

In a table that is sorted by its labels, such a column gives every answer away. Where the heading or the values show
that a column is one, it is left out. Where an ordinary feature could look the same, it is kept, with a warning,
and `label_copies` refuses it if it does give the label.
"""

import math
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from criteria.tables import Column, is_id_heading
from study.data.examples import Array

_INDEX_HEADING = re.compile(r"|unnamed: \d+(\.\d+)?|__index_level_\d+__|level_\d+|\.\.\.1|row\.?names?", re.IGNORECASE)
_ID_HEADING = re.compile(r"(?i:(.*[ _.-])?(id|idx|uuid|guid)|id[ _.-].*|index|row ?(id)?)|.*[a-z](Id|ID)")
DISTINCT_ID = "it has the heading of an identifier, and a different value in each row"
DISTINCT_TEXTS = "it has a different text in each row"
_FEWEST_COUNTED = 5
_FEWEST_ROWS = 20  # In fewer, whole numbers are often distinct or sorted by chance.
_LONGEST_CYCLE = 60  # Hours, days and minutes count up and start again too.


class Finding(NamedTuple):
    reason: str
    is_certain: bool = True


def is_distinct_id(column: Column) -> bool:
    """Whether it has a heading such as `id`, no value twice, and no fractions."""
    if not is_id_heading(column.name) or pa.types.is_nested(column.type):
        return False
    if not column.is_text_or_numbers:
        return len(column.cells.unique()) == len(column.cells)
    texts = column.values.cast(pa.string())
    fractions = pc.any(pc.match_substring_regex(texts, r"^[-+]?\d*[.,]0*[1-9]\d*$")).as_py()
    return not fractions and (_rises(column) or len(texts.unique()) == len(texts))


def _rises(column: Column) -> bool:
    """Most identifiers are sorted, and this is much faster than hashing them."""
    try:
        numbers = column.cells.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return False
    return bool(np.all(numbers[1:] > numbers[:-1]))


def by_heading(column: Column, numbers: Array | None) -> Finding | None:
    """`numbers` are its values, if it holds numbers."""
    if is_distinct_id(column):
        return Finding(DISTINCT_ID)
    if numbers is not None and not _are_whole(numbers):
        return None
    is_index, is_id = _INDEX_HEADING.fullmatch(column.heading), _ID_HEADING.fullmatch(column.heading)
    if column.is_index:
        # An index with a name and few values is a feature that the frame was grouped by.
        is_grouping = not is_index and 10 * len(column.cells.unique()) <= len(column.cells)
        return Finding("it is the saved index of a data frame", is_certain=not is_grouping)
    if not (is_index or is_id) or pa.types.is_nested(column.type):
        return None
    distinct = len(column.cells.unique())
    is_mostly_distinct = distinct > max(2, len(column.cells) / 2)
    is_first = column.position == 0 or bool(column.heading)
    if is_index and is_first and (is_mostly_distinct or numbers is not None):
        return Finding("it is the saved index of a data frame")
    if is_id and is_mostly_distinct:
        return Finding("it has the heading of an identifier, and most rows have a value of their own")
    return Finding("its heading is that of an identifier", is_certain=False) if is_id and distinct > 2 else None


def by_texts(column: Column) -> Finding | None:
    """For a column of words. No model can learn from a text that comes only once."""
    cells = column.cells
    are_distinct = all(len(part.unique()) == len(part) for part in (cells[:1000], cells))
    return Finding(DISTINCT_TEXTS) if len(cells) >= _FEWEST_ROWS and are_distinct else None


def by_values(numbers: Array) -> Finding | None:
    """Whatever the heading."""
    values = numbers[np.isfinite(numbers)]
    count, steps = len(values), np.diff(values)
    if count < max(_FEWEST_COUNTED, len(numbers) / 2):
        return None
    if np.all(steps == 1) and values[0] in (0, 1):
        return Finding("it counts the rows")
    if count < _FEWEST_ROWS:
        return Finding("it counts up from row to row", is_certain=False) if np.all(steps == 1) else None
    distinct = 1 + int(np.count_nonzero(np.diff(np.sort(values))))
    is_sorted = max(np.mean(steps >= 0), np.mean(steps <= 0)) >= 0.95 and distinct >= 0.3 * count
    if not _are_whole(values):
        return Finding("the rows are sorted by it", is_certain=False) if is_sorted else None
    if 2 * distinct >= count and np.mean(np.abs(steps) == 1) >= 0.8 and is_sorted:
        return Finding("it counts the rows")
    if _avoids_repeats(count, distinct, float(values.max() - values.min()) + 1):
        return Finding("it gives each row a number of its own, from a narrow range")
    if is_sorted and distinct >= 0.95 * count and _rises_evenly(values):
        return Finding("its whole numbers rise or fall evenly from row to row")
    # The numbers of subjects or visits come in several rows each.
    if (is_sorted or np.all(steps >= 0) or np.all(steps <= 0)) and distinct >= _FEWEST_ROWS:
        return Finding("the rows are sorted by it", is_certain=False)
    if distinct > _LONGEST_CYCLE and np.mean(steps == 1) >= 0.8:
        return Finding("it counts up from row to row", is_certain=False)
    return None


def _are_whole(numbers: Array) -> bool:
    return not np.any(numbers[np.isfinite(numbers)] % 1)


def _avoids_repeats(count: int, distinct: int, span: float) -> bool:
    """Whether it has far fewer repeats than measurements would. Even uniform draws from `span` values have so many."""
    expected = count + span * math.expm1(count * math.log1p(-1 / span)) if span > 1 else 0
    return distinct >= 0.9 * count and expected >= 7 and count - distinct <= (expected - 7) / 4


def _rises_evenly(values: Array) -> bool:
    """A sorted measurement has tails, so it does not follow a straight line."""
    return bool(abs(np.corrcoef(np.sort(values), np.arange(len(values)))[0, 1]) > 0.99)
