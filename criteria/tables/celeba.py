"""The headings that CelebA's own text files leave out. They are those of its copies in CSV."""

import itertools
import re
from collections.abc import Sequence

from criteria.tables.table import Layout
from criteria.tables.text import BLANKS, TextFile

_IMAGE = re.compile(r"\d{6}\.(jpg|png)", re.IGNORECASE)
_FILE_COLUMN = "image_id"
_ROWS_TRIED = 20


def located(file: TextFile) -> tuple[Layout, Sequence[str]] | None:
    """The layout and the names of list_attr_celeba.txt or list_eval_partition.txt, or None for any other file.

    The first has a line with the number of images, and then a header that does not name the column of their files. The
    second has no header. In both, each row begins with a file such as 000001.jpg.
    """
    lines = enumerate(map(str.split, file.lines("replace")), start=1)
    top = list(itertools.islice(((number, cells) for number, cells in lines if cells), _ROWS_TRIED))
    above = list(itertools.takewhile(lambda row: not _IMAGE.fullmatch(row[1][0]), top))
    if not (rows := [cells for _, cells in top[len(above) :]]):
        return None
    if not above:
        is_partition = all(cells[1:] in (["0"], ["1"], ["2"]) for cells in rows)
        return (Layout(0, BLANKS), (_FILE_COLUMN, "partition")) if is_partition else None
    number, headings = above[-1]
    lacks_one = 2 * sum(len(cells) == len(headings) + 1 for cells in rows) > len(rows)
    are_flags = set(rows[0][1:]) <= {"1", "-1"}
    is_header = not any(map(str.isdecimal, headings))
    return (Layout(number, BLANKS), (_FILE_COLUMN, *headings)) if lacks_one and are_flags and is_header else None
