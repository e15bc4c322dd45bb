"""Tables, which alone go to standard output."""

from __future__ import annotations

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import pandas as pd


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"

    @property
    def is_for_reading(self) -> bool:
        return self not in (Format.csv, Format.json)


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="CSV and JSON keep every digit.")]


def print_table(frame: pd.DataFrame, format: Format) -> None:
    from study.reporting.formats import render

    print(render(frame, format), end="")


def print_json(fields: dict[str, Any]) -> None:
    """An object, with any table in it as a list of rows."""
    from study.reporting.formats import records

    print(json.dumps(fields, indent=1, default=records))
