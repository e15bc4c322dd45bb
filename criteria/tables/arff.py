"""Reads an ARFF file, the format of Weka and OpenML, with the parser that scikit-learn keeps for OpenML.

SciPy's parser reads neither strings nor sparse rows. This one lacks only dates, so those are declared to it as strings.
"""

import array
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from criteria.tables.errors import TableError
from criteria.tables.table import Column, Table
from criteria.tables.text import TextFile

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:(['"])((?:\\.|.)*?)\1|([^\s{]+))\s*(\{.*\}|\w+)""", re.IGNORECASE)
_TYPES = {"numeric": "numeric", "real": "numeric", "integer": "numeric", "string": "string", "date": "string"}
_CELLS_AT_ONCE = 1_000_000


def read_arff(file: TextFile) -> Table:
    """Nominal attributes are marked as categories. A row's number is that of its line."""
    from sklearn.externals import _arff  # Only here, as it takes a second.

    lines, numbers = _Lines(file), array.array("q")
    try:
        parsed = _arff.load(lines, return_type=_arff.DENSE_GEN)
        kinds = [kind for _, kind in parsed["attributes"]]
        types = [pa.float64() if kind == "NUMERIC" else pa.string() for kind in kinds]
        chunks: list[list[pa.Array]] = [[] for _ in kinds]
        while True:
            rows: list[list[Any]] = []
            for row in itertools.islice(parsed["data"], 1 + _CELLS_AT_ONCE // len(kinds)):
                numbers.append(lines.number)
                rows.append(row)
            if not rows:
                break
            for column, cells, cell_type in zip(chunks, zip(*rows, strict=True), types, strict=True):
                column.append(pa.array(cells, cell_type))
    except TableError:
        raise
    except (_arff.ArffException, ValueError) as error:
        raise lines.error(error) from None
    columns = tuple(
        Column(heading=name, position=n, values=pa.chunked_array(chunks[n], types[n]), is_categorical=is_nominal)
        for n, (name, is_nominal) in enumerate(zip(lines.names, (isinstance(k, list) for k in kinds), strict=True))
    )
    return Table(path=file.path, columns=columns, rows=np.asarray(numbers))


def count_cells(file: TextFile) -> int:
    """With the zeros that sparse rows leave out."""
    columns = rows = 0
    for line in map(str.strip, file.lines()):
        columns += line.lower().startswith("@attribute")
        rows += line[:1] not in ("", "@", "%")
    return rows * columns


class _Lines:
    """The file's lines as the parser needs them. `number` and `text` are those of the latest."""

    def __init__(self, file: TextFile) -> None:
        self._file, self._has_data = file, False
        self.number, self.text = 0, ""
        self.names: list[str] = []

    def __iter__(self) -> Iterator[str]:
        for line in self._file.lines():
            self.number, self.text = self.number + 1, line.strip()
            lower = "" if self._has_data else self.text.lower()
            self._has_data |= lower.startswith("@data")
            if lower.startswith("@attribute"):
                yield self._attribute()
            else:  # The relation's name is not used, and many files leave out the quotation marks that it needs.
                yield "@relation table" if lower.startswith("@relation") else self.text
        if not self._has_data:
            raise TableError(f"{self._file.path} has no line @data, so it is cut off or is no ARFF file: save it again")

    def error(self, cause: Exception) -> TableError:
        value = re.search(r"Data value (.*) not found", getattr(cause, "message", None) or "")
        if not self._has_data:
            problem = "an ARFF file begins with @relation, then an @attribute for each column, and then @data"
        elif value:
            problem = f"its @attribute does not list the value {value[1]!r}: add it there, or correct it here"
        elif type(cause).__name__ == "BadNumericalValue":
            problem = "a numeric attribute has a value that is no number: correct it, or write ? if it is missing"
        else:
            cure = "put commas between them, and quotation marks around any that has a blank or a comma"
            problem = f"this is no row of {len(self.names):,} values: {cure}"
        return self._error(problem)

    def _attribute(self) -> str:
        """The parser gets a plain name, as it misreads a quoted one beside quoted values."""
        found = _ATTRIBUTE.match(self.text)
        if not found or not (kind := found[4] if found[4][0] == "{" else _TYPES.get(found[4].lower())):
            raise self._error("give the attribute a name, and the type numeric, string, date or {its, values}")
        self.names.append(found[3] or re.sub(r"\\(.)", r"\1", found[2]).strip())
        return f"@attribute a{len(self.names)} {kind}"

    def _error(self, problem: str) -> TableError:
        return TableError(f"{self._file.path}, row {self.number} ({self.text[:60]!r}): {problem}")
