"""Tells a header from a row of values, by comparing it with the rows under it."""

import itertools
from collections.abc import Sequence

from criteria.tables import numerals
from criteria.tables.text import Row


def looks_like_header(first: Row, below: Sequence[Row]) -> bool:
    """Whether it has words above all the columns of numbers, and none of its text comes again in its column."""
    numeric, repeats = _compare(first, below)
    has_evidence = bool(numeric) or (len(repeats) > 1 and len(below) >= 20)
    return has_evidence and all(map(_is_word, numeric)) and not any(repeats)


def looks_like_values(first: Row, below: Sequence[Row], label: str | None = None) -> bool:
    """Whether it has numbers above the numbers, and text that comes again in its column.

    Headings can be numbers too, such as years. `label` is the cell that has a heading which the caller expects.
    """
    numeric, repeats = _compare(first, below)
    if not below or any(map(_is_word, numeric)):
        return False
    if 2 * sum(repeats) > len(repeats):
        return True
    numbers = [numerals.value(cell, ".") for cell in numeric if cell]
    steps = {round(after - before, 9) for before, after in itertools.pairwise(numbers)}
    if len(steps) == 1 and steps.pop() > 0 and (len(numbers) > 2 or numbers[0] in (0, 1) or numbers[0] > 1900):
        return False
    return bool(numbers) and (numerals.is_numeral(label) if label else any(repeats) or len(numeric) == len(first.cells))


def _compare(first: Row, below: Sequence[Row]) -> tuple[list[str], list[bool]]:
    """Its cells above columns of numbers, and for each column of categories, whether its cell is one of them."""
    rows = [row.cells for row in below if row.cells != first.cells] or [row.cells for row in below]
    numeric, repeats = [], []
    for position, cell in enumerate(first.cells):
        column = [cells[position] for cells in rows if position < len(cells) and cells[position]]
        if not column:
            continue
        if 2 * sum(map(numerals.is_number_or_missing, column[:50])) > len(column[:50]):
            numeric.append(cell)
        elif cell in column or len(set(column)) <= len(column) / 2:
            repeats.append(cell in column)
    return numeric, repeats


def _is_word(cell: str) -> bool:
    return bool(cell) and not numerals.is_number_or_missing(cell)
