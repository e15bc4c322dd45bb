"""The commands that help to write a study file."""

import shlex
from typing import Annotated

import typer

from study.cli.output import print_json
from study.reporting.terminal import note

app = typer.Typer()


@app.command()
def init(folder: Annotated[str, typer.Argument(metavar="[FOLDER]", help="Where to write.")] = ".") -> None:
    """Write a commented study file and a plugin to start from. Nothing is overwritten."""
    from study.api import scaffold

    paths = scaffold.init(folder)
    note(f"Wrote {', '.join(map(str, paths))}.\nNext: study run {shlex.quote(str(paths[0]))}")


@app.command()
def schema() -> None:
    """Print the study file's JSON Schema, which gives editors completion."""
    from study.api import scaffold

    print_json(scaffold.schema())
