"""A study file's data, with the place that each value came from."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Key = tuple[str | int, ...]


class StudyFileError(ValueError):
    """A study file is not valid. The message gives the file, the line and the key, and says how to fix it."""


@dataclass
class Document:
    """A parsed study file. `origin` is its name in messages, and its paths are relative to `folder`.

    `given` has what some of its texts stand for: the place of a data file that is not in `folder`, or code.
    `domains` has, by task, those that `leave_out` found in the data.
    In the copy that a job runs, `copy_of` is the `origin` of the user's own file, whose `lines` it has, and
    `functions_folder` is where data functions run.
    """

    data: dict[str, Any]
    origin: str
    folder: Path
    text: str
    lines: dict[Key, int] = field(default_factory=dict)
    overrides: dict[Key, str] = field(default_factory=dict)
    given: dict[str, Any] = field(default_factory=dict)
    domains: dict[str, list[str]] = field(default_factory=dict)
    copy_of: str = ""
    functions_folder: Path | None = None

    def error(self, key: Key, problem: str) -> StudyFileError:
        return StudyFileError(self.describe(key, problem))

    def describe(self, key: Key, problem: str) -> str:
        return ": ".join(part for part in (self._place(key), ".".join(map(str, key)), problem) if part)

    def path(self, key: Key, written: str) -> Path:
        """The absolute path. One from the file is relative to the file, and one from --set to the working folder."""
        if not written.strip():
            raise self.error(key, "the path is empty: write one, or . for this folder")
        if isinstance(place := self.given.get(written), Path):
            return place
        folder = Path.cwd() if self._override(key) else self.folder
        try:
            return (folder / Path(written).expanduser()).resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise self.error(key, f"{written!r} is not a usable path: {error}") from None

    def _override(self, key: Key) -> str | None:
        return next((self.overrides[prefix] for prefix in _prefixes(key) if prefix in self.overrides), None)

    def _place(self, key: Key) -> str:
        if override := self._override(key):
            return f"--set {override}"
        line = next((self.lines[prefix] for prefix in _prefixes(key) if prefix in self.lines), None)
        return (self.copy_of or self.origin) + (f", line {line}" if line else "")


def _prefixes(key: Key) -> Iterable[Key]:
    return (key[:length] for length in range(len(key), 0, -1))


def choices(word: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest valid one, then all of them."""
    words = list(valid)
    nearest = difflib.get_close_matches(str(word).lower(), words, n=1, cutoff=0.5)
    return (f"did you mean {nearest[0]!r}? " if nearest else "") + f"The choices are {', '.join(words)}"
