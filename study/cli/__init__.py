"""The `study` command. It calls the Python API, and prints."""

import atexit
import errno
import gc
import logging
import re
import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from study.cli import (
    cluster_commands,
    criteria_commands,
    launch_commands,
    output,
    result_commands,
    status_command,
    table_commands,
)
from study.core.errors import InputError, StudyError
from study.redaction import holds_password, remember
from study.reporting.terminal import note

log = logging.getLogger(__name__)
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(launch_commands.app)
app.add_typer(status_command.app)
app.add_typer(result_commands.app)
app.add_typer(table_commands.app)
app.add_typer(cluster_commands.app)
app.add_typer(criteria_commands.app, name="criteria")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"risksweep {metadata.version('risksweep')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out whether training on something other than the mean loss is worth it. Try: study run demo"""


class _ToStandardError(logging.Handler):
    latest_error = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.ERROR:
            note(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
        elif record.getMessage() != self.latest_error:  # an error may be logged at once, and raised later
            self.latest_error = record.getMessage()
            note(f"error: {self.latest_error}")


def _leave_working_folder() -> None:
    """`python -m study` puts it first on the path, where a user's criteria.py would hide our package."""
    if sys.path and Path(sys.path[0]).resolve() == Path.cwd() != Path(__file__).resolve().parents[2]:
        del sys.path[0]


def _collect_garbage_less() -> None:
    """Imports make a million objects that last. Searching them takes a tenth of the start, and a second at the exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> NoReturn:
    """Exits with 0 when done, 1 when something failed, 2 for bad input and 130 when interrupted."""
    if arguments is None:
        _leave_working_folder()
        _collect_garbage_less()
    logger, handler = logging.getLogger("study"), _ToStandardError()
    logger.addHandler(handler)
    level = logger.level
    logger.setLevel(logging.INFO)
    # SIGINT is set too, because a shell script starts a background command with SIGINT ignored.
    before = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with output.guarded():
            status = _run(sys.argv[1:] if arguments is None else arguments)
    finally:
        logger.setLevel(level)
        for number, earlier in before.items():
            signal.signal(number, earlier)
        logger.removeHandler(handler)
    sys.exit(status)


def _run(arguments: list[str]) -> str | int | None:
    """Returns the exit status."""
    for argument in arguments:  # a mistyped command is quoted back before any address in it is looked at
        value = re.sub(r"^(--[\w-]+=)?([\w.]+=)?", "", argument)
        if holds_password(value):
            remember(value)
    try:
        status: str | int | None = 0
        try:
            app(arguments, prog_name="study")
        except SystemExit as ended:
            status = ended.code
        output.check_output()
    except StudyError as error:
        log.error("%s", error)
        return 2 if isinstance(error, InputError) else 1
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            note(f"error: a disk is full{f' at {error.filename}' if error.filename else ''}: make room, and try again")
        else:
            note(traceback.format_exc().rstrip())  # Python itself would print it with its secrets
        return 1
    return status
