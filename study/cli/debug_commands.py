"""The command that trains one trial under the user's eyes."""

import bdb
import traceback
from typing import Annotated

import typer

import study
from study import plugins
from study.cli.launch_commands import File, Set
from study.cli.output import Format, FormatOption, print_table
from study.cli.table_commands import setting_values
from study.reporting.terminal import note

app = typer.Typer()


@app.command()
def debug(
    file: File,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="The method.", show_default="the first of your own")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Any seed.", show_default="the file's first")] = None,
    setting: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A hyperparameter's value. Repeatable.")
    ] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="The task.", show_default="the first")] = None,
    set: Set = None,
    pdb: Annotated[bool, typer.Option("--pdb", help="Open the debugger where an exception is raised.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Train one trial in this process, with the code as it is now, so that breakpoint() works. Stores nothing."""
    try:
        history = study.debug(file, method=method, seed=seed, setting=setting_values(setting), task=task, set=set or ())
    except bdb.BdbQuit:
        raise typer.Exit(130) from None
    except study.StudyError:
        raise
    except Exception as error:
        own = plugins.users_traceback(error)
        shown = own or (None if isinstance(error, SyntaxError) else error.__traceback__)
        note("".join(traceback.format_exception(type(error), error, shown)).rstrip())
        if pdb:
            from pdb import post_mortem

            post_mortem(own or error.__traceback__)
        raise typer.Exit(1) from None
    print_table(history, format)
