"""Finds the delimiter, the titles and the header of a text file or a sheet.

The header is the first row that has a heading which the caller expects. Without such a row, it is the row of words
above the numbers. Either way it must stand out from the row above it, and the rows above it are titles.
"""

import collections
import contextlib
import itertools
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from criteria.tables.errors import AmbiguousCommaError, MissingHeadingError, NoHeaderError, TableError
from criteria.tables.excel import Sheet
from criteria.tables.first_row import looks_like_values
from criteria.tables.headings import column_name, normalize_heading
from criteria.tables.numerals import has_word, is_number_or_missing
from criteria.tables.text import BLANKS, Row, TextFile, without_comment_sign

Source = TextFile | Sheet

_HEADING_LINES = 100  # An expected heading is looked for in this many lines at the top.
_NUMBER_ROWS = 1000  # The first number is looked for in this many rows.
_DELIMITER_LINES = 50  # The delimiter is counted in this many lines at the end.
_SPACED_NUMBERS = re.compile(r"\s*\S*\d\.\d[^\s,]*( +\S*\d\.\d[^\s,]*)+\s*")
_COMMA_NUMBER = re.compile(r"[-+−]?\d+,\d+([eE][-+]?\d+)?")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")


class Layout(NamedTuple):
    delimiter: str
    first: Row  # The header, or the first row of values if there is no header. It sets the number of columns.
    has_header: bool = True
    titles: int = 0  # The number of the last title row, if there is no header.
    given: tuple[str, ...] = ()  # The headings, if the caller gave them.

    @property
    def body_start(self) -> int:
        """The number of the first row that can hold values."""
        return 1 + (self.first.number if self.has_header else self.titles)

    @property
    def headings(self) -> list[str]:
        return list(self.given) or (self.first.cells if self.has_header else [""] * len(self.first.cells))

    @property
    def names(self) -> list[str]:
        return [column_name(heading, position) for position, heading in enumerate(self.headings)]


def find_layout(file: Source, expected: Collection[str], decimal: str | None) -> Layout | None:
    """The layout, or None if nothing is `expected` and the file has no numbers."""
    if isinstance(file, TextFile):
        file.check_is_text()
    wanted = set(map(normalize_heading, expected))

    def is_wanted(layout: Layout) -> bool:
        return not wanted or (layout.has_header and not wanted.isdisjoint(map(normalize_heading, layout.names)))

    if not wanted:
        return _layout_from_numbers(file, decimal)
    possible = _possible_headers(file)
    # Blanks come last, because a title's words can include the heading.
    matching = filter(is_wanted, possible)
    layout = min(matching, key=lambda each: (not _divides_rows(file, each), each.delimiter == BLANKS), default=None)
    if layout is None or layout.delimiter == BLANKS:
        with contextlib.suppress(TableError) if possible else contextlib.nullcontext():
            above_numbers = _layout_from_numbers(file, decimal)
            if above_numbers and is_wanted(above_numbers):
                layout = above_numbers
            elif above_numbers and not possible and not above_numbers.has_header:
                possible = [above_numbers._replace(has_header=True)]
    if not (likely := layout or next(iter(possible), None)):
        raise TableError(f"{file.path} is no table: it needs a row of headings, and at least two columns")
    first = likely.first
    label = next((cell for cell in first.cells if normalize_heading(cell) in wanted), None)
    below = list(itertools.islice(_body(file, likely), _NUMBER_ROWS))
    if looks_like_values(first, below, label) or (not layout and any(map(_FRACTION.fullmatch, first.cells))):
        raise NoHeaderError(file.path, first.number, max(len(row.cells) for row in [first, *below[:10]]))
    if not layout:
        raise MissingHeadingError(file.path, likely.names)
    return layout


def top_rows(file: Source, delimiter: str, keep_sign: bool = False) -> list[Row]:
    """The rows near the top that are not empty. `keep_sign` keeps the "#" of a comment."""
    rows = file.rows(delimiter, _HEADING_LINES)
    return [row for row in (rows if keep_sign else map(without_comment_sign, rows)) if row.cells]


def _divides_rows(file: Source, layout: Layout) -> bool:
    """Whether most rows under the header have several cells, so that the delimiter is not just a sign in a note."""
    rows = [row for row in top_rows(file, layout.delimiter) if row.number >= layout.first.number]
    return 2 * sum(len(row.cells) > 1 for row in rows) > len(rows)


def _stands_out(rows: Sequence[Row], index: int) -> bool:
    """Whether the row above could be a title: it is narrower, or an empty row follows it.

    A row directly under an equally full one is never a header, whatever it says: "y" is also a common value.
    """
    if index == 0:
        return True
    above, row = rows[index - 1], rows[index]
    return above.filled < row.filled or above.number < row.number - 1 or above.cells[0].startswith("sep=")


def _possible_headers(file: Source) -> list[Layout]:
    """The rows near the top that could be a header under some delimiter: the highest first, then the widest."""
    found = []
    for delimiter in file.delimiters:
        rows = top_rows(file, delimiter)
        width = int(statistics.median(len(row.cells) for row in rows)) if rows else 0
        for index, row in enumerate(rows):
            fits = len(row.cells) >= max(2, width / 2)
            if delimiter == BLANKS:  # Any sentence has blanks, so it must fit the rows closely.
                fits &= len(row.cells) in (width - 1, width) and not any(cell[-1:] in ",;|" for cell in row.cells)
            if fits and _stands_out(rows, index):
                found.append(Layout(delimiter, row))
    return sorted(found, key=lambda each: (each.first.number, each.delimiter == BLANKS, -len(each.first.cells)))


def _layout_from_numbers(file: Source, decimal: str | None) -> Layout | None:
    """The layout under the most likely delimiter that gives any numbers."""
    layout = next(filter(None, (_header_above_numbers(file, delimiter) for delimiter in _delimiters(file))), None)
    if layout and layout.delimiter == "," and _has_decimal_commas(file, layout, decimal):
        layout = _header_above_numbers(file, ";")
    if layout and layout.has_header and layout.first.filled == 1:
        top = next(_body(file, layout))
        is_series = [bool(cell) for cell in layout.first.cells] == [False, True] and len(top.cells) == 2
        # One word over several columns is a title, unless pandas wrote it beside its index.
        if top.filled > 1 and not is_series and not _counts_up(file, layout):
            return Layout(layout.delimiter, top, has_header=False, titles=layout.first.number)
    return layout


def _delimiters(file: Source) -> list[str]:
    """The possible delimiters, the most likely first. The last lines decide, as titles can hold any punctuation."""
    if isinstance(file, Sheet):
        return [file.delimiters]
    last = collections.deque(((n, line) for n, line in enumerate(file.lines()) if line.strip()), _DELIMITER_LINES)
    text = "".join(line for number, line in last if number > last[-1][0] - _DELIMITER_LINES).rstrip()
    lines = [re.sub(r'"[^"]*"', "", line) for line in text.split("\n")]
    lines = [line for line in lines if not has_word(line)] or lines
    common = [
        each for each in file.delimiters if each != BLANKS and 2 * sum(each in line for line in lines) > len(lines)
    ]
    is_spaced = all(map(_SPACED_NUMBERS.fullmatch, lines[len(lines) // 2 :]))
    return list(dict.fromkeys([*common, BLANKS if is_spaced else ","]))


def _header_above_numbers(file: Source, delimiter: str) -> Layout | None:
    rows = list(
        itertools.islice((row for row in map(without_comment_sign, file.rows(delimiter)) if row.cells), _NUMBER_ROWS)
    )
    has_numbers = [any(map(is_number_or_missing, row.cells)) for row in rows]
    if not any(has_numbers):
        return None
    start = has_numbers.index(True)
    numbered, (corner, *headings) = Layout(delimiter, rows[start]), rows[start].cells
    is_counted = headings == list(map(str, range(len(headings))))
    if not corner and (_counts_up(file, numbered) or (is_counted and _has_index(file, numbered))):
        return numbered  # pandas writes the headings 0, 1, 2 beside its index.

    # A title can hold a number, as in "Losses, 2024". The header then comes later, and no row above it is like it.
    later = next((index for index in range(start, len(rows) - 1) if has_numbers[index : index + 2] == [False, True]), 0)
    if later and _stands_out(rows, later) and len(rows[later].cells) >= len(rows[later + 1].cells):
        above = zip(rows[:later], has_numbers, strict=False)
        if all(_starts_with_word(row) and (numeric or row.filled < rows[later].filled) for row, numeric in above):
            return Layout(delimiter, rows[later])

    if start == 0:
        return Layout(delimiter, rows[0], has_header=False)
    return Layout(delimiter, next(rows[index] for index in reversed(range(start)) if _stands_out(rows, index)))


def _starts_with_word(row: Row) -> bool:
    return has_word(row.cells[0]) and not is_number_or_missing(row.cells[0])


def _body(file: Source, layout: Layout) -> Iterator[Row]:
    start = layout.body_start
    return (row for row in file.rows(layout.delimiter) if row.cells and row.number >= start)


def _counts_up(file: Source, layout: Layout) -> bool:
    """Whether the first column numbers the rows, from 0 or from 1."""
    firsts = (row.cells[0] for row in _body(file, layout))
    start = next(firsts, "")
    return start in ("0", "1") and all(text == str(number) for number, text in enumerate(firsts, int(start) + 1))


def _has_index(file: Source, layout: Layout) -> bool:
    """Whether the first column has only whole numbers, as a shuffled index has."""
    firsts = [row.cells[0] for row in itertools.islice(_body(file, layout), _NUMBER_ROWS)]
    return bool(firsts) and all(map(str.isdecimal, firsts))


def _has_decimal_commas(file: Source, layout: Layout, decimal: str | None) -> bool:
    """Whether the file has one column, in which "0,25" is a quarter and not the two numbers 0 and 25."""
    if decimal == "." or (layout.has_header and len(layout.first.cells) > 1):
        return False
    example, only_pairs, only_zero_one = None, True, True
    for row in _body(file, layout):
        if len(row.cells) != 2:
            only_pairs = False
        elif _COMMA_NUMBER.fullmatch(",".join(row.cells)):
            example = example or row
            only_zero_one &= set(row.cells) <= {"0", "1"}
        else:
            return False
    if example is None:
        return False
    if decimal == "," or (layout.has_header and not only_zero_one):
        return True
    if only_zero_one and only_pairs and not layout.has_header:
        return False
    raise AmbiguousCommaError(file.path, example.number, ",".join(example.cells))
