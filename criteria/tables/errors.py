"""Why a file cannot be read as a table. The subclasses let a caller name its own option as the cure."""

from collections.abc import Sequence
from pathlib import Path


class TableError(ValueError):
    """The message names the file, the place in it and the cure."""


class EncodingError(TableError):
    """A row is not text in the encoding that was stated or assumed."""

    def __init__(self, path: Path, row: int, encoding: str) -> None:
        super().__init__(f"{path}: row {row} is not {encoding} text: save the file as 'CSV UTF-8'")
        self.row, self.encoding = row, encoding


class MissingHeadingError(TableError):
    """No row has any of the expected headings. `names` are the columns of the most likely header."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        super().__init__(f"{path} has none of the expected columns: it has {', '.join(names)}")
        self.names = names


class NoHeaderError(TableError):
    """The row that should be the header holds values, like the rows under it."""

    def __init__(self, path: Path, row: int, width: int) -> None:
        super().__init__(f"{path} has no header: row {row} holds values, like the rows under it")
        self.width = width
