"""What a command prints. Results alone go to standard output, either stream may be full, and neither shows a secret."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from types import FrameType
from typing import TYPE_CHECKING, Any, TextIO

import typer

from study.core.errors import StudyError
from study.redaction import redacted
from study.reporting import terminal
from study.scheduling.runtime_env import is_in_a_job

if TYPE_CHECKING:
    import pandas as pd

PRINTED = "[printed] "  # marks a plugin's lines in a job's log, where Ray joins standard output and standard error
_MOST_ROWS_FITTED = 10_000  # nobody reads more in a terminal, and fitting them is slow


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"

    @property
    def is_for_reading(self) -> bool:
        return self not in (Format.csv, Format.json)


def print_table(frame: pd.DataFrame, format: Format) -> None:
    """In a file or a pipe each row stays on one line, where a search can find it."""
    if len(frame) <= _MOST_ROWS_FITTED and sys.stdout.isatty():
        print_fitted(frame, format)
    else:
        _print_whole_rows(frame, format)


def _print_whole_rows(frame: pd.DataFrame, format: Format) -> None:
    from study.reporting.formats import render

    print(render(frame, format), end="")


def print_fitted(frame: pd.DataFrame, format: Format, sections: Sequence[str] = ()) -> None:
    """For a table that people read whole. In the terminal, the columns in `sections` become lines above their rows."""
    if format is not Format.table or frame.empty:
        _print_whole_rows(frame, format)
        return
    from study.reporting import text_table

    print(text_table.of_frame(frame, width(), sections))


def width() -> int:
    return terminal.width_of(sys.stdout)


def print_json(fields: dict[str, Any]) -> None:
    """An object, with any table in it as a list of rows."""
    from study.reporting.formats import records

    print(json.dumps(fields, indent=1, default=records))


class _Stream:
    """After an error it discards what is written, so that the command can finish its work and give its true status."""

    def __init__(self, stream: TextIO | None, clean: Callable[[str], str]) -> None:
        self.error: OSError | None = None
        self._clean, self._is_closed = clean, stream is None  # Python has no stream for what the shell closed with >&-
        self._stream = stream or io.StringIO()
        if isinstance(getattr(stream, "buffer", None), io.RawIOBase):
            # Under PYTHONUNBUFFERED, Python would not notice that a full disk took only a part of the text.
            self._stream = os.fdopen(self._stream.fileno(), "w", encoding=self._stream.encoding, closefd=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        printable = self._clean(str.encode(text, encoding, "backslashreplace").decode(encoding))
        try:
            if self._is_closed and text:
                raise OSError(errno.EBADF, "it is closed")
            self._stream.write(printable)
            self._stream.flush()
        except OSError as error:
            self.error = self.error or error
            # Otherwise flushing the buffer at exit would fail again, and change the exit status.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


class _OnlyTables(_Stream):
    """Standard output. What a plugin or a library prints while a command works goes to standard error."""

    def __init__(self, stream: TextIO | None, others: _Stream) -> None:
        super().__init__(stream, str)
        self._others, self._unended = others, ""

    def write(self, text: str) -> int:
        if _is_from_the_command(sys._getframe(1)):
            return super().write(text)
        if not is_in_a_job():
            return self._others.write(text)
        *lines, self._unended = (self._unended + text).split("\n")
        self._others.write("".join(f"{PRINTED}{line}\n" for line in lines))
        return len(text)

    def end(self) -> None:
        if self._unended:
            self._others.write(f"{PRINTED}{self._unended}\n")


def _is_from_the_command(frame: FrameType | None) -> bool:
    """Whether the command's own code has called, and not the API below it. A debugger talks to the user directly."""
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if module.startswith(("study.cli.", "pdb.")):
            return True
        if module.startswith(("study.", "criteria.", "risksweep_plugin_")):
            return False
        frame = frame.f_back
    return False


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Tables are not redacted: they hold no secret, and a password of digits could match a part of a number."""
    before = sys.stdout, sys.stderr
    sys.stderr = notes = _Stream(sys.stderr, redacted)
    sys.stdout = tables = _OnlyTables(sys.stdout, notes)
    try:
        yield
    finally:
        tables.end()
        sys.stdout, sys.stderr = before


def check_output() -> None:
    """Raises if output was lost. A reader that has had enough, as `head` has, is no fault."""
    error = getattr(sys.stdout, "error", None)
    if error is not None and not isinstance(error, BrokenPipeError):
        raise StudyError(f"cannot write to standard output ({error.strerror}): send it somewhere else, or make room")


def exit_if_output_ended() -> None:
    """For a command that would go on printing for ever."""
    if getattr(sys.stdout, "error", None) is not None:
        raise typer.Exit
