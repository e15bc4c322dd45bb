"""Which columns of a table are the losses of models, and which are row numbers or remarks.

No loss is skipped: a cell that could be a mistyped or missing loss is reported with its row.
"""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from criteria.tables import AmbiguousCommaError, Column, Table, TableError, is_id_heading, numerals, read_table


def read_loss_columns(path: Path, decimal: str | None, encoding: str | None) -> dict[str, NDArray[np.float64]]:
    """Each model's losses. Raises `TableError`."""
    try:
        table = read_table(path, encoding=encoding, decimal=decimal)
    except AmbiguousCommaError as error:
        raise TableError(
            f"{path}: row {error.row}: {error.text!r} could be one loss or two. "
            "Give each column a heading, or state the decimal mark"
        ) from None
    if not len(table.rows):
        raise TableError(f"{path}: it holds no losses: give a column of numbers for each model")
    if not table.has_header:
        _refuse_numbered_headings(table)

    columns = []
    for column in table.columns:
        if table.has_header and len(table.columns) > 1:
            if _is_row_id(table, column) or (not column.heading and column.values.unique().to_pylist() == [""]):
                continue
            if _is_remarks(column):
                warnings.warn(f"column {column.heading!r} holds only text, so it is not read as a model", stacklevel=3)
                continue
        unnamed = path.stem if len(table.columns) == 1 else f"model {column.position + 1}"
        columns.append(dataclasses.replace(column, heading=column.heading or unnamed))
    if not (models := table.by_name(columns)):
        raise TableError(f"{path}: it has only row numbers and text: give a column of losses for each model")
    mark = decimal or table.decimal_mark(columns)
    return {name: _losses(table, column, mark) for name, column in models.items()}


def _is_row_id(table: Table, column: Column) -> bool:
    """Whether the column identifies the examples, as a data frame's index does even when it is shuffled."""
    if column.is_index and not pa.types.is_floating(column.type):
        return True
    can_be_id = column.position == 0 or table.delimiter is None  # Parquet writers often put it last.
    if not (can_be_id and is_id_heading(column.heading) and column.is_text_or_numbers):
        return False
    texts = column.cells.cast(pa.string()).fill_null("").to_pylist()
    # In files that were joined end to end, the numbers may start again under each copy of the header.
    parts = np.searchsorted(table.skipped.repeated_headers, table.rows).tolist()
    are_distinct = len(set(zip(parts, texts, strict=True))) == len(texts)
    return are_distinct and all(
        text.isdecimal() or (text and not numerals.is_number_or_missing(text)) for text in texts
    )


def _is_remarks(column: Column) -> bool:
    """Whether a column holds names or notes, and nothing that could have been meant as a loss."""
    if not column.is_text or len(column.cells) < 2:
        return False
    texts = list(filter(None, column.cells.unique().to_pylist()))
    return bool(texts) and all(numerals.has_word(text) and not numerals.is_number_or_missing(text) for text in texts)


def _refuse_numbered_headings(table: Table) -> None:
    """pandas gives unnamed columns the headings 0, 1, 2, which look like a row of losses."""
    if len(table.columns) < 2 or len(table.rows) < 2:
        return
    if all(column.cells[0].as_py() == str(column.position) for column in table.columns) and not any(
        text.isdecimal() for column in table.columns for text in column.cells[1:].to_pylist()
    ):
        raise TableError(
            f"{table.path}: row {table.rows[0]} could be headings or losses: "
            "give each column a heading that is not a number"
        )


def _losses(table: Table, column: Column, mark: str) -> NDArray[np.float64]:
    if not column.is_text_or_numbers:
        raise TableError(f"{table.path}: column {column.name!r} holds {column.type}, not numbers: remove it")
    losses = column.numbers(mark)
    if not (wrong := np.flatnonzero(~np.isfinite(losses))).size:
        return losses
    row, cell = f"{table.path}: row {table.rows[wrong[0]]}", column.cells[wrong[0]].as_py()
    place, text = f"{row}, column {column.name!r}", str(cell)
    if cell in (None, ""):
        place = row if len(table.columns) == 1 else place
        raise TableError(f"{place}: the loss is missing. Give every example a finite loss in every column")
    if (marks := numerals.possible_marks(text)) and mark not in marks:
        raise TableError(f"{place}: {text!r} does not have this file's decimal mark, {mark!r}. Use one mark throughout")
    raise TableError(
        f"{place}: {text[:40]!r} is not a finite number. Correct it: only losses belong under the one row of "
        "headings, and a title needs an empty row after it"
    )
