"""Which columns of a table are the losses of models, and which are row numbers or remarks.

No loss is skipped: a cell that could be a mistyped or missing loss is reported with its row.
"""

import dataclasses
import statistics
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from criteria.assessment.loss_header import above_numbers
from criteria.tables import Column, Table, TableError, find_totals, is_id_heading, numerals, read_table
from criteria.tables.excel import refuse_lost_values

_FEWEST_TO_COMPARE = 5


def read_loss_columns(path: Path, decimal: str | None, encoding: str | None) -> dict[str, NDArray[np.float64]]:
    """Each model's losses. Raises `TableError`."""
    table = read_table(path, encoding=encoding, decimal=decimal, guess=lambda file: above_numbers(file, decimal))
    if not len(table.rows):
        raise TableError(f"{path}: it holds no losses: give a column of numbers for each model")
    if not table.has_header:
        _refuse_numbered_headings(table)
    doubts = [f"the sheet {table.layout.sheet!r} is read, and not {other!r}" for other in table.skipped.tables]

    columns = []
    for column in table.columns:
        if table.has_header and len(table.columns) > 1:
            if not column.heading and column.values.unique().to_pylist() == [""]:
                continue
            if _is_row_id(table, column):
                if column.heading and column.position and table.layout.header is not None:
                    doubts.append(f"column {column.heading!r} identifies the examples, so it is not read as a model")
                continue
            if _is_remarks(column):
                warnings.warn(f"column {column.heading!r} holds only text, so it is not read as a model", stacklevel=3)
                continue
        unnamed = path.stem if len(table.columns) == 1 else f"model {column.position + 1}"
        columns.append(dataclasses.replace(column, heading=column.heading or unnamed))
    if not (models := table.by_name(columns)):
        raise TableError(f"{path}: it has only row numbers and text: give a column of losses for each model")
    refuse_lost_values(table, columns)
    mark = decimal or table.decimal_mark(columns)
    if decimal is None and (problem := table.doubt_about_thousands(columns, mark)):
        raise TableError(f"{problem}. State the decimal mark")
    losses = {name: _losses(table, column, mark) for name, column in models.items()}
    if row := find_totals(table, list(losses.values())):
        raise TableError(f"{path}: row {row} holds the totals or the means of the rows above it: delete it")
    for doubt in [*doubts, *_doubts(table, losses)]:
        warnings.warn(f"{path}: {doubt}", stacklevel=3)
    return losses


def _doubts(table: Table, losses: dict[str, NDArray[np.float64]]) -> Iterator[str]:
    """What was read as losses, and may be something else."""
    if len(table.rows) < _FEWEST_TO_COMPARE:
        return
    has_fractions = {name: bool(np.any(values % 1)) for name, values in losses.items()}
    for name, values in losses.items():
        if len(losses) > 1 and not has_fractions[name]:
            is_distinct = len(np.unique(values)) >= 0.9 * len(values) and any(has_fractions.values())
            if is_distinct or np.all(np.diff(values) == 1) or (table.has_header and is_id_heading(name)):
                yield f"column {name!r} is read as a model. If it numbers the examples, remove it, or head it 'id'"


def _starts_with_heading(column: Column) -> bool:
    """Whether its first number is written unlike the others, as a heading such as 0, 0.1 or 2024 would be."""
    first, *others = column.cells[:1000].to_pylist()
    usual = statistics.median(map(len, others))
    is_only_whole = first.isdecimal() and not any(text.isdecimal() for text in others)
    is_short = 2 * len(first) <= usual and sum(len(text) <= len(first) for text in others) <= len(others) / 50
    return is_only_whole or is_short


def _is_row_id(table: Table, column: Column) -> bool:
    """Whether the column identifies the examples, as a data frame's index does even when it is shuffled."""
    if column.is_index and not pa.types.is_floating(column.type):
        return True
    if not (is_id_heading(column.heading) and column.is_text_or_numbers):
        return False
    texts = column.cells.cast(pa.string()).fill_null("").to_pylist()
    is_first = not any(other.heading for other in table.columns[: column.position])
    if column.heading in ("", "Unnamed: 0"):  # Resampling repeats some of an index's numbers.
        if is_first and all(map(str.isdecimal, texts)) and len(set(texts)) > 2:
            return True
        if not is_first and not column.heading:
            return False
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
    """Headings such as pandas' 0, 1, 2, or years, look like a row of losses."""
    is_counted = len(table.columns) > 1 and len(table.rows) > 1
    is_counted &= all(column.cells[0].as_py() == str(column.position) for column in table.columns)
    if (is_counted and not any(text.isdecimal() for each in table.columns for text in each.cells[1:].to_pylist())) or (
        len(table.rows) >= _FEWEST_TO_COMPARE and all(map(_starts_with_heading, table.columns))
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
