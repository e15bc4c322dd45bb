"""The terminal's width, and messages on standard error. A study must still save its work if nobody can read them."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from rich.cells import cell_len

from study.redaction import redacted

WIDTH = 100  # of a file or a pipe, and the most for sentences
_NARROWEST = 40
_TO_PASTE = "    "  # a line with this indent belongs in a study file
# A word, or what must stay on one line to be copied: a quotation, or a command at the end of a line.
_PIECES = re.compile(r"(?<=: )study .*|(?:'[^']{1,70}'(?![a-z]))?\S*")


def width_of(stream: TextIO) -> int:
    try:
        return max(_NARROWEST, os.get_terminal_size(stream.fileno()).columns or WIDTH)
    except (OSError, ValueError, AttributeError):
        return WIDTH


def wrapped(text: str, width: int, hanging: str = "") -> str:
    """Each line keeps its indent, and its further lines get `hanging` too. Paths and addresses are never broken."""
    lines = []
    for line in text.split("\n"):
        if cell_len(line) <= width or line.startswith(_TO_PASTE):
            lines.append(line)
            continue
        indent = line[: len(line) - len(line.lstrip())]
        first, *others = filter(None, _PIECES.findall(line))
        lines.append(indent + first)
        for piece in others:
            if cell_len(f"{lines[-1]} {piece}") <= width:
                lines[-1] += f" {piece}"
            else:
                lines.append(indent + hanging + piece)
    return "\n".join(lines)


def for_stream(text: str, stream: TextIO | None) -> str:
    """On a terminal it is wrapped between words. In a log it stays on one line, where a search can find it."""
    if not (stream and stream.isatty()):
        return text
    # Redacted first, because a secret with a line break in it would no longer be found.
    return wrapped(redacted(text), min(WIDTH, width_of(stream)), "  ")


def note(text: str) -> None:
    # Looked up each time, as the progress bar puts its own stream in place to print above itself.
    with ignoring_closed_stderr():
        print(for_stream(text, sys.stderr), file=sys.stderr, flush=True)


@contextlib.contextmanager
def ignoring_closed_stderr() -> Iterator[None]:
    """For a terminal that has closed, or a `| tee` that Ctrl-C has ended."""
    try:
        yield
    except OSError:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)  # otherwise flushing the buffer at exit would change the exit status
