"""The errors that reach users as a message, never as a traceback."""

import difflib
from collections.abc import Iterable

from study.redaction import redacted


class StudyError(Exception):
    """Something went wrong that is not the input's fault. The command exits with 1."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(redacted(each) if isinstance(each, str) else each for each in arguments))


class InputError(StudyError, ValueError):
    """A file, key, value or path is wrong, and nothing stored was changed. The command exits with 2."""


class NewerVersion(InputError):
    """What is stored is whole, but names something that this version does not have."""


class StoreError(StudyError):
    """The store cannot be read or written just now. This is never counted against a trial."""


class DiskFull(StoreError):
    """The store has no room to write. Files can still be read and deleted."""


def choices(word: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest valid one, then all of them."""
    words = list(valid)
    nearest = difflib.get_close_matches(str(word), words, n=1, cutoff=0.5)
    return (f"did you mean {nearest[0]!r}? " if nearest else "") + f"The choices are {', '.join(words)}"
