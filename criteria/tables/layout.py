"""Guesses where a table begins in a text file or a sheet: the rows above that are titles.

Only a first reading needs this. Its result is a `Layout`, by which the same file is read again without a guess.
"""

import collections
import itertools
import re
import statistics
from collections.abc import Collection, Mapping, Sequence

from criteria.tables import numerals
from criteria.tables.errors import MissingHeadingError, NoHeaderError, TableError
from criteria.tables.excel import Sheet
from criteria.tables.numerals import is_number_or_missing
from criteria.tables.table import Layout, column_name, normalize_heading
from criteria.tables.text import BLANKS, SEPARATORS, Row, TextFile

Source = TextFile | Sheet
Tops = Mapping[str, list[Row]]

TOP_ROWS = 1000
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")


def top_rows(file: Source, stated: Layout) -> Tops:
    """The first rows that have cells, under each possible separator. The one that gives the evenest rows is first."""
    if isinstance(file, Sheet) or stated.separator:
        possible = [stated.separator or ""]
    else:
        found = file.separators(TOP_ROWS // 5)
        possible = [*(each for each in SEPARATORS if each in found or each == ","), BLANKS]
    tops = {}
    for separator in possible:
        rows = (row for row in file.rows(separator) if row.headings and row.number >= (stated.header or 0))
        tops[separator] = list(itertools.islice(rows, TOP_ROWS))
    if len(tops) > 1 and 2 * sum(any(c[-1:] in ",;|" for c in row.cells) for row in tops[BLANKS]) > len(tops[BLANKS]):
        del tops[BLANKS]  # These blanks follow another separator.

    def rank(separator: str) -> tuple[bool, bool, int]:
        width, count = usual_width(tops[separator][len(tops[separator]) // 2 :])  # Titles do not count.
        return (False, separator == BLANKS, -count) if width > 1 else (True, separator != ",", 0)

    return {separator: tops[separator] for separator in sorted(filter(tops.get, tops), key=rank)}


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    return collections.Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]


def stands_out(rows: Sequence[Row], index: int) -> bool:
    """Whether the row above could be a title: it is narrower, or an empty row follows it.

    A row directly under an equally full one is never a header, whatever it says: "y" is also a common value.
    """
    if index == 0:
        return True
    above, row = rows[index - 1], rows[index]
    is_narrower = sum(map(bool, above.headings)) < sum(map(bool, row.headings))
    return is_narrower or above.number < row.number - 1 or above.cells[0].startswith("sep=")


def with_heading(file: Source, stated: Layout, expected: Collection[str]) -> Layout:
    """The header is the first row that has one of the `expected` headings, and stands out from the row above it."""
    wanted, tops, possible = set(map(normalize_heading, expected)), top_rows(file, stated), []
    for separator, rows in tops.items():
        width = statistics.median_high(len(row.headings) for row in rows[-TOP_ROWS // 2 :])
        for index, row in enumerate(rows):
            count = len(row.headings)
            fits = _fits_blanks(rows, index, width) if separator == BLANKS else 2 * count >= width
            if count > 1 and fits and stands_out(rows, index):
                possible.append((separator, row, [column_name(*pair[::-1]) for pair in enumerate(row.headings)]))
    if not possible:
        raise TableError(f"{file.path} is no table: it needs a row of headings, and at least two columns")
    matching = (each for each in possible if not wanted.isdisjoint(map(normalize_heading, each[2])))
    separator, row, names = next(matching, possible[0])
    label = next((name for name in names if normalize_heading(name) in wanted), None)
    below = [each for each in tops[separator] if each.number > row.number]
    if _holds_values(row, below, label) or (not label and any(map(_FRACTION.fullmatch, names))):
        raise NoHeaderError(file.path, row.number, max(len(each.cells) for each in [row, *below[:10]]))
    if not label:
        raise MissingHeadingError(file.path, names)
    return Layout(row.number, separator)


def with_names(file: Source, stated: Layout, names: Sequence[str]) -> Layout:
    """For a table whose headings the caller gives. A row at the top that has exactly these names is a header."""
    tops, width = top_rows(file, stated), len(names)
    # Empty cells at the end make a row look narrower.
    fitting = (s for s, rows in tops.items() if 1 < usual_width(rows)[0] <= width and _count(rows, width))
    if (separator := next(fitting, None)) is None:
        for rows in tops.values():
            row = next(row for row in rows if len(row.cells) == usual_width(rows)[0])
            problem = f"row {row.number} has {len(row.cells)} cells, but columns has {width} names"
            raise TableError(f"{file.path}: {problem}: name each one")
        raise TableError(f"{file.path} has no rows: give a row for each example")
    rows = tops[separator]
    titles = list(itertools.takewhile(lambda row: _is_title(row, separator, width), rows))
    for row in rows[: len(titles) + 1]:
        if has_names(row, names):
            return Layout(row.number, separator)
    if (body := rows[len(titles) :]) and _holds_headings(body[0], body[1:]):
        raise TableError(
            f"{file.path}: row {body[0].number} is a header ({', '.join(body[0].cells)[:80]!r}), and columns is for a "
            f"file without one: remove columns, or add header: {body[0].number} to replace its names"
        )
    return Layout(titles[-1].number if titles else 0, separator)


def has_names(row: Row, names: Sequence[str]) -> bool:
    return list(map(normalize_heading, row.headings)) == list(map(normalize_heading, names))


def _fits_blanks(rows: Sequence[Row], index: int, width: int) -> bool:
    """Any sentence has blanks, so a header must be as wide as the rows, and not stand above a row of headings."""
    under = rows[index + 1 : index + 2]
    is_title = bool(under) and stands_out(rows, index + 1) and _holds_headings(under[0], rows[index + 2 :])
    return len(rows[index].headings) in (width - 1, width) and not is_title


def _count(rows: Sequence[Row], width: int) -> int:
    return sum(len(row.cells) == width for row in rows)


def _is_title(row: Row, separator: str, width: int) -> bool:
    """Whether a row at the top is a comment, or begins with text and is too narrow to be a row of values."""
    first = next(filter(None, row.cells))
    cells = len(row.cells) if separator == BLANKS or not row.lines else "".join(row.lines).count(separator) + 1
    if first == "#" or first.startswith("# "):
        is_full = cells == width or (separator != BLANKS and cells > width) or len(row.lines) > 1
        return not (is_full and any(map(is_number_or_missing, row.cells)))
    if separator == BLANKS and cells > width:  # A sentence can have more words than the table has columns.
        return 2 * sum(map(is_number_or_missing, row.cells)) < width and not is_number_or_missing(first)
    is_alone = row.filled == 1 and len(row.cells) < width  # text in the last column alone is a label beside gaps
    return not is_number_or_missing(first) and (is_alone or (bool(row.lines) and cells < width))


def _holds_headings(first: Row, below: Sequence[Row]) -> bool:
    """Whether it has words above all the columns of numbers, and none of its text comes again in its column."""
    # pandas writes the headings 0, 1, 2 for an array. In a narrow table of whole numbers they could be values.
    if first.cells == list(map(str, range(len(first.cells)))):
        return len(first.cells) >= (3 if any("." in cell for row in below[:1] for cell in row.cells) else 6)
    numeric, repeats = _compare(first.cells, below)
    has_evidence = bool(numeric) or (len(repeats) > 1 and len(below) >= 20)
    return has_evidence and all(map(_is_word, numeric)) and not any(repeats)


def _holds_values(first: Row, below: Sequence[Row], label: str | None) -> bool:
    """Whether it has numbers above the numbers, and text that comes again in its column.

    Headings can be numbers too, such as years. `label` is the cell that has a heading which the caller expects.
    """
    numeric, repeats = _compare(first.headings, below)
    if not below or any(map(_is_word, numeric)):
        return False
    if 2 * sum(repeats) > len(repeats):
        return True
    numbers = [numerals.value(cell, ".") for cell in numeric if cell]
    steps = {round(after - before, 9) for before, after in itertools.pairwise(numbers)}
    if len(steps) == 1 and steps.pop() > 0 and (len(numbers) > 2 or numbers[0] in (0, 1) or numbers[0] > 1900):
        return False
    return bool(numbers) and (numerals.is_numeral(label) if label else any(repeats) or len(numeric) == len(first.cells))


def _compare(first: list[str], below: Sequence[Row]) -> tuple[list[str], list[bool]]:
    """Its cells above columns of numbers, and for each column of categories, whether its cell is one of them."""
    rows = [row.cells for row in below if row.cells != first] or [row.cells for row in below]
    numeric, repeats = [], []
    for position, cell in enumerate(first):
        column = [cells[position] for cells in rows if position < len(cells) and cells[position]]
        if 2 * sum(map(is_number_or_missing, column[:50])) > len(column[:50]):
            numeric.append(cell)
        elif column and (cell in column or len(set(column)) <= len(column) / 2):
            repeats.append(cell in column)
    return numeric, repeats


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_number_or_missing(cell)
