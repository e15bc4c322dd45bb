"""A table that fits the terminal."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
from rich.cells import cell_len

from study.reporting import formats
from study.reporting.report import layout
from study.reporting.report.table import Cell, Column, Table, section, words

_GAP = "  "
# The columns that name a row, which each part of a wide table repeats. A table that has none repeats its first.
_KEYS = ("task", "method", "study", "metric", "parameter", "fold", "seed", "split", "row", "group", "criterion", "risk")
_KEYS_OF_TRIALS = ("trial_id", "method", "epoch", "class")


def of(table: Table, width: int) -> str:
    medium = layout.Medium(width, len(_GAP), lambda cell: cell_len(str(cell)))
    table = replace(table, columns=[_aligned(column) for column in table.columns])
    return "\n\n".join("\n".join(_lines(table, part, medium)) for part in layout.parts(table, medium))


def of_frame(frame: pd.DataFrame, width: int, sections: Sequence[str] = ()) -> str:
    """With the frame's own column names. Those in `sections` become lines above their rows."""
    texts = zip(*formats.cells(frame), strict=True)
    keys = _KEYS_OF_TRIALS if "trial_id" in frame else {*frame.columns} & {*_KEYS} or {frame.columns[0]}
    columns = [
        section(cells) if name in sections else words(name, cells, numeric, "key" if name in keys else "value")
        for (name, *cells), numeric in zip(texts, formats.numeric(frame), strict=True)
        if name != "note" or any(cells)
    ]
    return of(Table(name="", caption="", data=frame, columns=columns), width)


def _aligned(column: Column) -> Column:
    """So that the signs ± stand below each other, among the cells that have equally many decimals."""

    def decimals(spread: str) -> int:
        return len(spread.partition(".")[2])

    longest = {decimals(spread): len(spread) for spread in sorted((cell.spread for cell in column.cells), key=len)}
    cells = [replace(c, spread=c.spread and c.spread.rjust(longest[decimals(c.spread)])) for c in column.cells]
    return replace(column, cells=cells)


def _lines(table: Table, part: Sequence[layout.Fitted], medium: layout.Medium) -> Iterator[str]:
    wrapped = [
        [
            [str(line) for line in medium.lines(cell, each.width)]
            for cell in (Cell(each.column.heading), *each.column.cells)
        ]
        for each in part
    ]
    widths = [max(cell_len(line) for cell in column for line in cell) for column in wrapped]

    def joined(texts: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True)]
        own = zip(texts, gaps, part, strict=True)
        return _GAP.join(gap + text if each.column.numeric else text + gap for text, gap, each in own).rstrip()

    headings, *rows = zip(*wrapped, strict=True)
    yield from [joined(line) for line in itertools.zip_longest(*(each[::-1] for each in headings), fillvalue="")][::-1]
    yield joined(["-" * width for width in widths])
    for start, cells in zip(table.starts, rows, strict=True):
        yield from [""] * start.is_ruled
        if start.section:
            yield from (line.text for line in medium.lines(Cell(f"{start.section}:"), medium.width))
        yield from map(joined, itertools.zip_longest(*cells, fillvalue=""))
