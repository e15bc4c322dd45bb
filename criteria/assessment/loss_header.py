"""Finds the header of a loss file, whose headings are not known beforehand: it is the row above the numbers."""

import itertools
import re
from collections.abc import Iterator

from criteria.tables import Layout, TableError
from criteria.tables.layout import TOP_ROWS, Source, stands_out, top_rows, usual_width
from criteria.tables.numerals import has_word, is_number_or_missing
from criteria.tables.text import BLANKS, Row

_COMMA_NUMBER = re.compile(r"[-+−]?\d+,\d+([eE][-+]?\d+)?")


def above_numbers(file: Source, decimal: str | None) -> tuple[Layout, list[str]]:
    """The layout, and an empty name for each column if the file has no header."""
    for separator, rows in top_rows(file, Layout()).items():
        if separator == BLANKS and not (usual_width(rows)[0] > 1 and "." in rows[-1].cells[-1]):
            continue  # A blank is also a thousands mark.
        if separator == "," and re.fullmatch(r"\d+;", rows[-1].cells[-1]):
            continue  # This is one column with decimal commas, and an empty one after it.
        if found := _first_row(file, separator, rows):
            break
    else:
        raise TableError(f"{file.path}: it holds no losses: give a column of numbers for each model")
    if separator == "," and _has_decimal_commas(file, *found, decimal):
        separator = ";"
        found = _first_row(file, separator, top_rows(file, Layout(separator=separator))[separator]) or found
    first, is_header = found
    if not is_header:
        return Layout(first.number - 1, separator), [""] * len(first.cells)
    top = next(_below(file, separator, first))
    is_series = [bool(cell) for cell in first.cells] == [False, True] and len(top.cells) == 2
    # One word over several columns is a title, unless pandas wrote it beside its index.
    if first.filled == 1 and top.filled > 1 and not is_series and not _counts_up(file, separator, first):
        return Layout(first.number, separator), [""] * len(top.cells)
    return Layout(first.number, separator), []


def _first_row(file: Source, separator: str, rows: list[Row]) -> tuple[Row, bool] | None:
    """The table's first row, and whether that is a header. None if there are no numbers."""
    has_numbers = [any(map(is_number_or_missing, row.headings)) for row in rows]
    if not any(has_numbers):
        return None
    start = has_numbers.index(True)
    corner, *headings = rows[start].cells
    firsts = [row.cells[0] for row in itertools.islice(_below(file, separator, rows[start]), TOP_ROWS)]
    has_index = headings == list(map(str, range(len(headings)))) and firsts and all(map(str.isdecimal, firsts))
    if not corner and (has_index or _counts_up(file, separator, rows[start])):
        return rows[start], True  # pandas writes the headings 0, 1, 2 beside its index.

    # A title can hold a number, as in "Losses, 2024". The header then comes later, and no row above it is like it.
    later = next((index for index in range(start, len(rows) - 1) if has_numbers[index : index + 2] == [False, True]), 0)
    if later and stands_out(rows, later) and len(rows[later].headings) >= len(rows[later + 1].cells):
        above = zip(rows[:later], has_numbers, strict=False)
        if all(_starts_with_word(row) and (numeric or row.filled < rows[later].filled) for row, numeric in above):
            return rows[later], True
    if start == 0:
        return rows[0], False
    return next(rows[index] for index in reversed(range(start)) if stands_out(rows, index)), True


def _starts_with_word(row: Row) -> bool:
    return has_word(row.headings[0]) and not is_number_or_missing(row.headings[0])


def _below(file: Source, separator: str, above: Row) -> Iterator[Row]:
    return (row for row in file.rows(separator) if row.cells and row.number > above.number)


def _counts_up(file: Source, separator: str, header: Row) -> bool:
    """Whether the first column numbers the rows, from 0 or from 1."""
    firsts = (row.cells[0] for row in _below(file, separator, header))
    start = next(firsts, "")
    return start in ("0", "1") and all(text == str(number) for number, text in enumerate(firsts, int(start) + 1))


def _has_decimal_commas(file: Source, first: Row, is_header: bool, decimal: str | None) -> bool:
    """Whether the file has one column, in which "0,25" is a quarter and not the two numbers 0 and 25."""
    if decimal == "." or (is_header and len(first.cells) > 1):
        return False
    example, only_pairs, only_zero_one = None, True, True
    for row in itertools.chain([] if is_header else [first], _below(file, ",", first)):
        if len(row.cells) != 2:
            only_pairs = False
        elif _COMMA_NUMBER.fullmatch(",".join(row.cells)):
            example = example or row
            only_zero_one &= set(row.cells) <= {"0", "1"}
        else:
            return False
    if example is None:
        return False
    if decimal == "," or (is_header and not only_zero_one):
        return True
    if only_zero_one and only_pairs and not is_header:
        return False
    problem = f"row {example.number}: {','.join(example.cells)!r} could be one loss or two"
    raise TableError(f"{file.path}: {problem}. Give each column a heading, or state the decimal mark")
