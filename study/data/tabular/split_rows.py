"""Divides a table by its `split_column`, and finds rows that are in two splits."""

import itertools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from study.core.errors import InputError
from study.core.splits import TRAIN, role
from study.data.examples import Array
from study.data.options import ReadOptions
from study.data.split_names import meanings, require_meaning, split_named
from study.data.study_lines import quoted, some
from study.data.tabular import identifiers
from study.data.tabular.cells import Cells
from study.data.tabular.files import TableFile
from study.data.tabular.problems import Problems, one_of
from study.data.tabular.treatments import Treatment
from study.data.ties import Ties
from study.data.ties import read as read_ties

_MOST_VALUES_NAMED = 5


def divide(files: Mapping[str, TableFile], options: ReadOptions, problems: Problems) -> dict[str, TableFile]:
    """Each split's rows as a file of their own, so that a column of splits reads exactly as separate files do.

    Without rows to train on the first file stays whole, so that its other problems are still found.
    """
    if options.split_column is None or (cells := _split_cells(files[TRAIN], options.split_column, problems)) is None:
        return dict(files)
    first, rows = files[TRAIN], _rows_by_split(cells, options, problems)
    place = f"{first.path}, column {cells.column.name!r}"
    require_meaning(cells.words().distinct, place, options)
    if TRAIN not in rows:
        held = some([word for word in cells.words().distinct if word]) or "nothing"
        cure = "write train in the rows to train on, or say under split_values which value means train"
        problems.error(f"{place} gives train no row, as it holds {held}: {cure}")
        return dict(files)
    given = {name: file for name, file in files.items() if name != TRAIN}
    for name, file in given.items():
        if name in rows:
            problems.error(f"{place} has a split {name} of its own: remove {name} from splits, or rename it there")
        _check_given(name, file, options, problems)
    order = sorted(rows, key=lambda name: (name != TRAIN, name))
    return {name: first.take(rows[name]) for name in order} | given


def ties(parts: Mapping[str, TableFile], options: ReadOptions) -> Ties:
    """The columns of other files get the names that the training file gives them."""
    first = parts[TRAIN]
    passed_over = [first.label, *(each.name for each in first.find(options.split_column or first.label))]
    names = [column.name for column in first.table.columns if column.name not in passed_over]
    columns = {
        part: {name: file.find(name)[0].cells for name in names if file.find(name) and file.cells(name).has_words}
        for part, file in parts.items()
    }
    return read_ties(columns, {part: len(file.table.rows) for part, file in parts.items()}, first.path, options)


def describe(file: TableFile, options: ReadOptions) -> list[str]:
    """What each value of the split column was taken for, where that is not its own name."""
    if options.split_column is None:
        return []
    cells = file.cells(options.split_column)
    named = meanings(cells.words().distinct, options.split_values)
    others = ", ".join(f"{word} is {name}" for word, name in named.items())
    return [f"splits: by the column {quoted(cells.column.name)}" + (f", where {others}" if others else "")]


def check_overlap(
    parts: Mapping[str, TableFile], treatments: Mapping[str, Treatment], options: ReadOptions, problems: Problems
) -> None:
    """An identifier shows even one copied row, which could be alike by chance. Two test splits may share rows."""
    if options.rerun or options.keep_together is False:
        return
    pairs = [(a, b) for a, b in itertools.combinations(parts, 2) if role(a) != role(b)]
    unused = [name for name, treatment in treatments.items() if pairs and treatment.kind in ("left out", "ignored")]
    key = next((name for name in unused if identifiers.is_distinct_id(parts[TRAIN].find(name)[0])), None)
    features = [name for name, treatment in treatments.items() if treatment.kind in ("numbers", "categories")]
    for first, second in pairs:
        if key is not None and (copies := _copies(parts[first], parts[second], key, features)) is not None:
            ours, theirs = copies
            place = f"{parts[second].path}, row {parts[second].table.rows[theirs[0]]}"
            other = f"row {parts[first].table.rows[ours[0]]} of {parts[first].path.name}"
            problem = f"this row of {second} is in {first} too, as {other} with the same {key!r}"
            problems.error(f"{place}: {problem}{one_of(len(ours), 'rows')}: keep each row in one split")


def _split_cells(file: TableFile, name: str, problems: Problems) -> Cells | None:
    if not (columns := file.find(name)):
        problems.error(file.lacks(name, "split_column"))
    elif len(columns) > 1:
        problems.error(f"{file.path}: two columns are headed {name!r}: give the splits' column a name of its own")
    elif columns[0].name == file.label:
        problems.error(f"{file.path}: column {name!r} is both the label and the split_column: name another")
    elif not file.cells(name).has_words:
        problems.error(f"{file.path}, column {name!r} holds {columns[0].type}: write train, val or test in it")
    else:
        return file.cells(name)
    return None


def _rows_by_split(cells: Cells, options: ReadOptions, problems: Problems) -> dict[str, Array]:
    (words, codes), wrong = cells.words(), 0
    found: dict[str, list[int]] = {}
    firsts, counts = np.unique(codes, return_index=True)[1], np.bincount(codes)
    for code, word in enumerate(words):
        try:
            name = split_named(word, cells.place(firsts[code]) + one_of(counts[code]), options.split_values)
            found.setdefault(name, []).append(code)
        except InputError as error:
            if (wrong := wrong + 1) <= _MOST_VALUES_NAMED:
                problems.error(str(error))
    if (more := wrong - _MOST_VALUES_NAMED) > 0:
        problems.error(f"{cells.table.path}, column {cells.column.name!r} has {more:,} more values that are no split")
    return {name: np.flatnonzero(np.isin(codes, own)) for name, own in found.items()}


def _check_given(split: str, file: TableFile, options: ReadOptions, problems: Problems) -> None:
    """A file that is given as a split needs no split column. If it has one, the two must agree."""
    if not file.find(name := str(options.split_column)) or not (cells := file.cells(name)).has_words:
        return
    words, codes = cells.words()
    for code, word in enumerate(words):
        try:
            other = split_named(word, "", options.split_values)
        except InputError:
            continue
        if role(other) != role(split):
            problem = f"this puts the row in {other}, and the file is given as {split}"
            cure = "take such rows out of the file, or delete this column from it"
            problems.error(f"{cells.place(int(np.argmax(codes == code)))}: {problem}: {cure}")
            return


def _copies(first: TableFile, second: TableFile, key: str, features: list[str]) -> tuple[Array, Array] | None:
    """The positions in each of the rows that both have. Files that each count their rows from 1 share none."""
    if not all(file.find(name) and file.cells(name).has_words for file in (first, second) for name in (key, *features)):
        return None
    places = pc.index_in(_texts(second, key), value_set=_texts(first, key)).fill_null(-1).to_numpy()
    theirs = np.flatnonzero(places >= 0)
    are_alike = theirs.size and all(
        _texts(first, name).take(places[theirs]).equals(_texts(second, name).take(theirs)) for name in features
    )
    return (places[theirs], theirs) if are_alike else None


def _texts(file: TableFile, name: str) -> pa.ChunkedArray:
    return file.cells(name).column.cells.cast(pa.string())
