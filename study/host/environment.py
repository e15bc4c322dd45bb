"""Changes environment variables for the length of a block, because the process may be a user's own program."""

import contextlib
import os
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def changed(variables: Mapping[str, str | None]) -> Iterator[None]:
    """None removes a variable. Only these are put back, so what a plugin or another thread sets meanwhile stays."""
    before = {name: os.environ.get(name) for name in variables}
    try:
        _update(variables)
        yield
    finally:
        _update(before)


def _update(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
