"""The command that compares studies."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

import study
from study.cli.output import Format, FormatOption, print_json, print_table
from study.cli.result_commands import Epoch, Metric, Per, Prefer, TrustCode, Within
from study.reporting.terminal import note

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()


class Table(StrEnum):
    files = "files"
    summary = "summary"
    differences = "differences"


@app.command()
def compare(
    dirs: Annotated[list[str], typer.Argument(metavar="DIR DIR...", help="The later ones are set against the first.")],
    table: Annotated[
        Table | None, typer.Option(case_sensitive=False, help="Which table to print.", show_default="all three")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Set every method against this one of the first study.")
    ] = None,
    metric: Metric = None,
    epoch: Epoch = None,
    per: Per = None,
    within: Within = None,
    prefer: Prefer = None,
    trust_code: TrustCode = False,
    format: FormatOption = Format.table,
) -> None:
    """What differs between studies' files, and their selected results side by side, paired by seed."""
    if table is None and format is Format.csv:
        raise study.InputError("a CSV file holds one table: add --table files, summary or differences")
    found = study.compare(
        *dirs,
        baseline=baseline,
        metric=metric,
        epoch=epoch,
        per=per,
        within=within,
        prefer=prefer,
        trust_code=trust_code,
    )
    if table is None and format is Format.json:
        print_json(vars(found))
        return
    first = found.files.columns[-len(dirs)]
    headings = {
        Table.files: "What differs between the files:",
        Table.summary: "The selected trials:",
        Table.differences: f"Each minus {baseline or 'the same method'} in {first}, paired by seed:",
    }
    for place, name in enumerate([table] if table else Table):
        if place:
            print(flush=True)
        if name is Table.files and found.files.empty and format.is_for_reading:
            note("The files do not differ, and nor do their data and code.")
            continue
        note(headings[name])
        rows = getattr(found, name)
        print_table(_briefly(rows) if name is Table.differences and format.is_for_reading else rows, format)


def _briefly(rows: "pd.DataFrame") -> "pd.DataFrame":
    """One row for a method that cannot be compared in any metric, for one reason."""
    keys = ["task", "method", "study"]
    by_method = rows.groupby(keys)
    is_void = (by_method["n"].transform("max") == 0) & (by_method["note"].transform("nunique") == 1)
    return (
        rows.assign(metric=rows["metric"].mask(is_void, "all"))
        .drop_duplicates([*keys, "metric"])
        .drop(columns=["primary", "basis", "needs"])
    )
