"""Fits a table into a width: headings and text are wrapped, and columns that still have no room form a further part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from study.reporting.report.table import Cell, Column, Table

# As shares of the whole width. Text is wrapped no narrower than the first, and a word beyond the second is broken.
_NARROWEST_TEXT, _WIDEST_WORD = 0.17, 0.3


@dataclass(frozen=True)
class Medium:
    """`gap` is the room between two columns, and `measure` gives a cell's width on one line. All have one unit."""

    width: float
    gap: float
    measure: Callable[[Cell], float]
    has_bold_headings: bool = False

    def lines(self, cell: Cell, width: float) -> list[Cell]:
        """A number with its deviation stays whole."""

        def fits(text: str) -> bool:
            return self.measure(replace(cell, text=text)) <= width + 1e-6

        if cell.spread or fits(cell.text):
            return [cell]
        lines = [""]
        for word in cell.text.split():
            if lines[-1] and fits(f"{lines[-1]} {word}"):
                lines[-1] += f" {word}"
                continue
            lines += [""] * bool(lines[-1])
            for letter in word:
                lines += [""] * bool(lines[-1] and not fits(lines[-1] + letter))
                lines[-1] += letter
        return [replace(cell, text=line) for line in lines]


class Fitted(NamedTuple):
    column: Column
    width: float


class _Room(NamedTuple):
    """What a column needs at least, what it needs to wrap only its heading, and what it needs to wrap nothing."""

    least: float
    for_cells: float
    for_all: float


def parts(table: Table, medium: Medium) -> list[list[Fitted]]:
    """Most tables have one. Each begins with the columns that name its rows."""
    columns = [column for column in table.columns if column.role != "section"]
    rooms = [_room(column, medium) for column in columns]

    def fits(places: Sequence[int], share: float = 1) -> bool:
        return sum(rooms[place].least + medium.gap for place in places) - medium.gap <= share * medium.width

    keys = [place for place, column in enumerate(columns) if column.role == "key"]
    while not fits(keys, 0.55):  # so that there is room beside them
        keys.pop()
    found = [list(keys)]
    for place in (place for place in range(len(columns)) if place not in keys):
        if found[-1] != keys and not fits([*found[-1], place]):
            found.append(list(keys))
        found[-1].append(place)
    return [_shared([(columns[place], rooms[place]) for place in sorted(part)], medium) for part in found]


def _room(column: Column, medium: Medium) -> _Room:
    heading, cells = Cell(column.heading, strong=medium.has_bold_headings), set(column.cells)
    for_cells = max(map(medium.measure, cells), default=0.0)
    wrapped = [heading, *(() if column.numeric else cells)]
    word = max((medium.measure(replace(cell, text=each)) for cell in wrapped for each in cell.text.split()), default=0)
    is_whole = column.numeric and (for_cells <= _WIDEST_WORD * medium.width or any(cell.spread for cell in cells))
    body = for_cells if is_whole else min(for_cells, _NARROWEST_TEXT * medium.width)
    least = max(body, min(word, _WIDEST_WORD * medium.width))
    return _Room(least, max(least, for_cells), max(least, for_cells, medium.measure(heading)))


def _shared(columns: Sequence[tuple[Column, _Room]], medium: Medium) -> list[Fitted]:
    """The spare width goes to the cells first, and then to the headings. Those that lack the least are served first."""
    widths = [room.least for _, room in columns]
    spare = max(0.0, medium.width - sum(widths) - medium.gap * (len(widths) - 1))
    for wanted in ([room.for_cells for _, room in columns], [room.for_all for _, room in columns]):
        lacking = sorted((wanted[place] - width, place) for place, width in enumerate(widths) if wanted[place] > width)
        for served, (lack, place) in enumerate(lacking):
            given = min(lack, spare / (len(lacking) - served))
            widths[place], spare = widths[place] + given, spare - given
    return [Fitted(column, width) for (column, _), width in zip(columns, widths, strict=True)]
