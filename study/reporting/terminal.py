"""Messages on standard error. A study must still save its work when their reader is gone."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def note(text: str) -> None:
    # Looked up each time, as the progress bar puts its own stream in place to print above itself.
    with unheard():
        print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def unheard() -> Iterator[None]:
    """For a terminal that has closed, or a `| tee` that Ctrl-C has ended."""
    try:
        yield
    except OSError:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)  # or what is still buffered would change the exit status
