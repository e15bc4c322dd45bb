"""Messages on standard error. A study must still save its work if nobody can read them any more."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def note(text: str) -> None:
    # Looked up each time, as the progress bar puts its own stream in place to print above itself.
    with ignoring_closed_stderr():
        print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def ignoring_closed_stderr() -> Iterator[None]:
    """For a terminal that has closed, or a `| tee` that Ctrl-C has ended."""
    try:
        yield
    except OSError:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)  # otherwise flushing the buffer at exit would change the exit status
