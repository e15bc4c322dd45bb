"""Opens one file of a data set, and finds its label and its other columns by name."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from criteria.tables import (
    Column,
    EncodingError,
    Layout,
    MissingHeadingError,
    NoHeaderError,
    Table,
    TableError,
    memory_needed,
    normalize_heading,
    numerals,
    read_table,
    widened,
)
from study.core.errors import InputError, choices
from study.data.examples import Array
from study.data.memory import require_room
from study.data.options import ReadOptions
from study.data.study_lines import list_line, quoted, some
from study.data.tabular.cells import Cells
from study.data.tabular.joins import joined
from study.data.ties import has_fractions

USUAL_LABELS = ("label", "target", "class", "y")
_SHORT_ROWS_TRIED = 100


@dataclass(frozen=True, eq=False)
class TableFile:
    """`label` is the name of its label's column, and `mark` its decimal mark.

    If it holds only some of the file's rows, `whole` is the table of them all.
    """

    table: Table
    label: str = ""
    mark: str = "."
    whole: Table | None = None

    @property
    def path(self) -> Path:
        return self.table.path

    def find(self, name: str) -> list[Column]:
        """The columns with this name, or else those whose name differs only in case and spacing."""
        alike = self._by_heading.get(normalize_heading(name), [])
        return [column for column in alike if column.name == name] or alike

    def cells(self, name: str) -> Cells:
        return Cells(self.table, self.find(name)[0], self.mark)

    def lacks(self, name: str, key: str) -> str:
        """The message for a column that this key of the study file names in vain."""
        names = [quoted(column.name) for column in self.table.columns[:30]]
        return f"{self.path} has no column {name!r}, which {key} lists: {choices(name, names)}"

    def take(self, positions: Array) -> Self:
        """Only these rows, which keep their numbers."""
        columns = tuple(
            replace(column, values=(column.cells if column.is_text else column.values).take(positions))
            for column in self.table.columns
        )
        table = replace(self.table, columns=columns, rows=self.table.rows[positions])
        return replace(self, table=table, whole=self.whole or self.table)

    def in_file(self, positions: Array) -> Array:
        """The positions of these rows among all the examples of the file."""
        return (self.whole or self.table).rows.searchsorted(self.table.rows[positions]).astype("int64")

    def recoded(self, recode: Mapping[str, Mapping[str, str]]) -> Self:
        """With the new spellings that the key `recode` gives."""
        columns = list(self.table.columns)
        for column in self.columns(recode):
            names = {old: new for old, new in recodes_of(column.name, recode).items() if old != new}
            if names and (cells := Cells(self.table, column)).has_words:
                columns[column.position] = cells.renamed(names)
        return replace(self, table=replace(self.table, columns=tuple(columns)))

    def as_wide_as(self, first: Self) -> Self:
        """Two libsvm files may end at different indices."""
        return replace(self, table=widened(self.table, first.table))

    def with_mark(self, numeric: Collection[str], stated: str | None) -> Self:
        """With the stated decimal mark, or else the one that these columns use."""
        return replace(self, mark=stated or self.table.decimal_mark(self.columns(numeric)))

    def columns(self, names: Collection[str]) -> list[Column]:
        return [column for name in names for column in self.find(name)]

    @cached_property
    def _by_heading(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for column in self.table.columns:
            found.setdefault(normalize_heading(column.name), []).append(column)
        return found


class Rows(NamedTuple):
    """The rows of a file that make up one split."""

    file: TableFile
    positions: Array


def recodes_of(name: str, recode: Mapping[str, Mapping[str, str]]) -> Mapping[str, str]:
    return next((names for key, names in recode.items() if normalize_heading(key) == normalize_heading(name)), {})


def open_file(path: Path, options: ReadOptions) -> TableFile:
    """`options` are the file's own: see `keys.of_file`."""
    expected = [options.label] if options.label else USUAL_LABELS
    layout = Layout(options.header, options.separator, options.sheet)
    try:
        require_room(memory_needed(path, options.encoding), path)
        table = read_table(
            path, layout, expected=expected, names=options.columns, encoding=options.encoding, decimal=options.decimal
        )
    except EncodingError as error:
        cure = "save it as 'CSV UTF-8', or name its encoding, as in encoding: cp1252"
        raise InputError(f"{path}, row {error.row}: this is not {error.encoding} text: {cure}") from None
    except NoHeaderError as error:
        names = [*(f"x{number}" for number in range(1, error.width)), "label"]
        lines = [list_line("columns", names), "label: label"]
        with contextlib.suppress(TableError):
            named = read_table(path, layout, names=names, encoding=options.encoding, decimal=options.decimal)
            if not options.regression and has_fractions(np.asarray(named.columns[-1].cells[:100])):
                lines.append("regression: true")
        cure = f"Name its {error.width} columns in order under dataset. If the last one is to be predicted"
        raise InputError("\n  ".join([f"{error}. {cure}:", *lines])) from None
    except MissingHeadingError as error:
        raise _unknown_label(error.names, path, options) from None
    except TableError as error:
        raise InputError(str(error)) from None
    if not len(table.rows):
        raise InputError(f"{path} has no rows{' under its header' * table.has_header}: give a row for each example")
    _refuse_notes(table)
    for other in options.metadata:
        table = joined(table, (path.parent / other).resolve(), options.encoding)
    names = [column.name for column in table.columns]
    optional = [*options.ignore, *filter(None, [options.split_column])]
    if not {*map(normalize_heading, options.columns)} <= {*map(normalize_heading, [*names, *optional])}:
        raise InputError(f"{path} has names of its own for its columns ({some(names)}): remove columns")
    return TableFile(table, _label(names, path, options)).recoded(options.recode)


def _refuse_notes(table: Table) -> None:
    """A line of text among the rows would be an example with gaps, and under `missing: impute` perhaps a class."""
    if len(table.columns) < 3:
        return
    for position in table.rows.searchsorted(table.short_rows[:_SHORT_ROWS_TRIED]).tolist():
        text, *others = (column.cells[position].as_py() for column in table.columns)
        if not any(others) and not numerals.is_number_or_missing(text):
            problem = f"{text[:60]!r} stands alone, in a table of {len(table.columns)} columns"
            raise InputError(f"{table.path}, row {table.rows[position]}: {problem}: if it is a note, delete that row")


def _label(names: Sequence[str], path: Path, options: ReadOptions) -> str:
    wanted = [normalize_heading(options.label)] if options.label else USUAL_LABELS
    found = [name for name in names if name == options.label] or [n for n in names if normalize_heading(n) in wanted]
    if len(set(found)) != 1:
        raise _unknown_label(names, path, options)
    if len(found) > 1:
        raise InputError(f"{path}: two columns are headed {found[0]!r}: give the label's column a name of its own")
    return found[0]


def _unknown_label(names: Sequence[str], path: Path, options: ReadOptions) -> InputError:
    shown = list(map(quoted, names if len(names) <= 30 else [*names[:15], *names[-15:]]))
    if options.label:
        return InputError(f"{path} has no column {options.label!r}: {choices(options.label, shown)}")
    return InputError(f"{path}: say which column to predict, as in label: {shown[-1]}. It has {', '.join(shown)}")
