"""A table: every digit for CSV, and rounded cells for the page, LaTeX and the terminal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pandas as pd

from study.reporting import formats
from study.reporting.report import numerals

Role = Literal["value", "key", "section"]


@dataclass(frozen=True)
class Cell:
    text: str = ""
    spread: str = ""
    strong: bool = False
    method: str | None = None  # whose colour the page puts beside the text
    code: bool = False

    def __str__(self) -> str:
        return f"{self.text} ± {self.spread}" if self.spread else self.text


@dataclass(frozen=True)
class Column:
    """A `key` names its row, so each part of a divided table repeats it.

    A `section` is shared by many rows, as a task is. It takes no width: it is a line above those rows.
    """

    heading: str
    cells: Sequence[Cell]
    numeric: bool = False
    role: Role = "value"


class Start(NamedTuple):
    """What comes before a row."""

    is_ruled: bool
    section: str


@dataclass(frozen=True, kw_only=True)
class Table:
    """A rule is drawn before each section, and wherever the label in `groups` changes.

    Attributes:
        warnings: What a reader must know. The page gives each once, and LaTeX has them below the table.
        in_paper: What LaTeX has in their place, if they hold advice or errors that only the study's author needs.
        footnotes: More lines for LaTeX, which the page has in another place.
        is_narrow: Whether LaTeX sets it in one column of a two-column paper.
    """

    name: str
    caption: str
    data: pd.DataFrame
    columns: Sequence[Column]
    groups: Sequence[object] = ()
    warnings: Sequence[str] = ()
    in_paper: Sequence[str] | None = None
    footnotes: Sequence[str] = ()
    is_narrow: bool = False

    @property
    def starts(self) -> list[Start]:
        rows = range(len(self.columns[0].cells))
        labels = [column.cells for column in self.columns if column.role == "section"]
        sections = [": ".join(filter(None, (cells[row].text for cells in labels))) for row in rows]
        keys = [(sections[row], self.groups[row] if self.groups else None) for row in rows]
        is_new = [not row or sections[row] != sections[row - 1] for row in rows]
        return [Start(bool(row) and keys[row] != keys[row - 1], sections[row] * is_new[row]) for row in rows]

    def csv(self) -> str:
        return formats.render(self.data, "csv")


def words(heading: str, texts: Sequence[object], numeric: bool = False, role: Role = "value") -> Column:
    return Column(heading, [Cell(formats.printable(str(text))) for text in texts], numeric, role)


def section(texts: Sequence[object]) -> Column:
    return words("", texts, role="section")


def estimate(mean: float, std: float, places: int, strong: bool = False) -> Cell:
    return Cell(numerals.fixed(mean, places), "" if math.isnan(std) else numerals.fixed(std, places), strong)
