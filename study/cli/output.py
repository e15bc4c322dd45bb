"""Tables, which alone go to standard output."""

from __future__ import annotations

import json
import sys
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


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="CSV and JSON keep every digit.")]


def print_table(frame: pd.DataFrame, format: Format) -> None:
    from study.reporting.formats import render

    _write(render(frame, format))


def print_json(fields: dict[str, Any]) -> None:
    """An object, with any table in it as a list of rows."""
    from study.reporting.formats import records

    _write(json.dumps(fields, indent=1, default=records) + "\n")


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
