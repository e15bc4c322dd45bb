"""Finds the delimiter and the titles of a table whose headings the caller gives."""

import collections
import itertools
from collections.abc import Sequence

from criteria.tables.errors import TableError
from criteria.tables.first_row import looks_like_header
from criteria.tables.headings import normalize_heading
from criteria.tables.layout import Layout, Source, top_rows
from criteria.tables.numerals import is_number_or_missing
from criteria.tables.text import BLANKS, Row, TextFile, without_comment_sign


def layout_for_names(file: Source, names: Sequence[str]) -> Layout | None:
    """The layout, or None if the file is empty. A row at the top that has exactly these names is a header."""
    if isinstance(file, TextFile):
        file.check_is_text()
    tops = {delimiter: rows for delimiter in file.delimiters if (rows := top_rows(file, delimiter, keep_sign=True))}
    if not tops:
        return None
    delimiter = _delimiter(file, tops, len(names))
    rows = tops[delimiter]
    titles = list(itertools.takewhile(lambda row: _is_title(row, delimiter, len(names)), rows))
    wanted = list(map(normalize_heading, names))
    for row in map(without_comment_sign, rows[: len(titles) + 1]):
        if list(map(normalize_heading, row.cells)) == wanted:
            return Layout(delimiter, row, given=tuple(names))
    if not (body := rows[len(titles) :]):
        return None
    if looks_like_header(body[0], body[1:]) or _numbers_the_columns(body):
        raise TableError(
            f"{file.path}: row {body[0].number} is a header ({', '.join(body[0].cells)[:80]!r}), and columns is for a "
            "file without one: remove columns, give it the same names, or delete that row"
        )
    return Layout(delimiter, body[0], has_header=False, titles=titles[-1].number if titles else 0, given=tuple(names))


def _numbers_the_columns(rows: Sequence[Row]) -> bool:
    """pandas writes the headings 0, 1, 2 for an array. In a narrow table of whole numbers they could be values."""
    first = rows[0].cells
    has_fractions = any("." in cell for row in rows[1:2] for cell in row.cells)
    return first == list(map(str, range(len(first)))) and len(first) >= (3 if has_fractions else 6)


def _delimiter(file: Source, tops: dict[str, list[Row]], width: int) -> str:
    """The one that gives the most rows of this width. Blanks count only if no other delimiter divides the rows."""
    widths = {delimiter: collections.Counter(len(row.cells) for row in rows) for delimiter, rows in tops.items()}
    usual = {delimiter: counts.most_common(1)[0][0] for delimiter, counts in widths.items()}
    if BLANKS in tops and sum(any(c[-1:] in ",;|" for c in row.cells) for row in tops[BLANKS]) > len(tops[BLANKS]) / 2:
        del widths[BLANKS]  # These blanks follow another delimiter.
    # Empty cells at the end make a row look narrower, so a tab can fit without giving the most full rows.
    fitting = [delimiter for delimiter, counts in widths.items() if counts[width] and 1 < usual[delimiter] <= width]
    if fitting:
        return max(fitting, key=lambda d: widths[d][width] - sum(n for w, n in widths[d].items() if w > width) * 2)
    likely = max(widths or usual, key=usual.__getitem__)
    row = next(row for row in tops[likely] if len(row.cells) == usual[likely])
    raise TableError(
        f"{file.path}: row {row.number} has {len(row.cells)} cells, but columns has {width} names: name each one"
    )


def _is_title(row: Row, delimiter: str, width: int) -> bool:
    """Whether a row at the top is a comment, or begins with text and is too narrow to be a row of values."""
    first = next(filter(None, row.cells))
    cells = len(row.cells) if delimiter == BLANKS or not row.lines else "".join(row.lines).count(delimiter) + 1
    if first == "#" or first.startswith("# "):
        is_full = cells == width or (delimiter != BLANKS and cells > width) or len(row.lines) > 1
        return not (is_full and any(map(is_number_or_missing, row.cells)))
    if delimiter == BLANKS and cells > width:  # A sentence can have more words than the table has columns.
        return 2 * sum(map(is_number_or_missing, row.cells)) < width and not is_number_or_missing(first)
    is_alone = row.filled == 1 and len(row.cells) < width  # text in the last column alone is a label beside gaps
    return not is_number_or_missing(first) and (is_alone or (bool(row.lines) and cells < width))
