"""Gives a table the columns of those that `metadata` names, as CelebA's attributes get their partition."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from criteria.tables import MissingHeadingError, Table, TableError, read_table
from study.core.errors import InputError
from study.data.study_lines import some


def joined(table: Table, path: Path, encoding: str | None) -> Table:
    """The two are joined on the one column that both have. Rows that only the file at `path` has are not used."""
    own = {column.name: column for column in table.columns}
    cure = "give both one column that names the rows, under one heading"
    try:
        other = read_table(path, expected=list(own), encoding=encoding)
    except MissingHeadingError:
        raise InputError(f"{path} has no column of {table.path.name}, to join them on: {cure}") from None
    except TableError as error:
        raise InputError(str(error)) from None
    if len(shared := [column for column in other.columns if column.name in own]) != 1:
        found = f"the columns {some([column.name for column in shared])}" if shared else "no column"
        raise InputError(f"{path} shares {found} with {table.path.name}, and they are joined on one: {cure}")
    [key] = shared
    ours, theirs = (column.cells.cast(pa.string()) for column in (own[key.name], key))
    firsts = pc.index_in(theirs, value_set=theirs).to_numpy()
    for row in np.flatnonzero(firsts != np.arange(len(firsts))):
        problem = f"{theirs[row].as_py()!r} is in row {other.rows[firsts[row]]} too"
        raise InputError(f"{path}, row {other.rows[row]}: {problem}: give each {key.name} one row")
    positions = pc.index_in(ours, value_set=theirs).fill_null(-1).to_numpy()
    for row in np.flatnonzero(positions < 0):
        problem = f"{path.name} has no row for {ours[row].as_py()!r}"
        raise InputError(f"{table.path}, row {table.rows[row]}: {problem}: add one there, or delete this row")
    added = (
        replace(column, position=position, values=column.cells.take(positions))
        for position, column in enumerate((each for each in other.columns if each is not key), len(table.columns))
    )
    return replace(table, columns=(*table.columns, *added))
