"""Reads a CSV or Parquet file into named columns, whatever they mean."""

import codecs
import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from criteria.assessment.spreadsheet import DELIMITERS, Row, iter_rows
from study.core.errors import InputError, choices
from study.data.examples import Array
from study.data.memory import require_room
from study.data.options import ReadOptions

_LABELS = ("label", "target", "class", "y")
_TOP_LINES = 100  # in which the header is looked for
_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True, kw_only=True)
class Sheet:
    """A CSV file's cells are all text. `rows` has each row's number in the file, for messages."""

    path: Path
    columns: dict[str, pa.ChunkedArray]
    label: str
    rows: Array
    delimiter: str = ","


def read(path: Path, options: ReadOptions) -> Sheet:
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path, options)
    require_room(2 * path.stat().st_size, path)
    encoding = _encoding(path, options.encoding)
    try:
        return _csv(path, encoding, options)
    except UnicodeError:
        row = path.read_text(encoding, errors="replace").partition("\ufffd")[0].count("\n") + 1
        cure = "save it as 'CSV UTF-8', or name its encoding, as in encoding: cp1252"
        raise InputError(f"{path}, row {row}: this is not {options.encoding or 'UTF-8'} text: {cure}") from None


def plain(name: str) -> str:
    """The form in which two headings count as the same."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _parquet(path: Path, options: ReadOptions) -> Sheet:
    try:
        with pq.ParquetFile(path) as file:
            require_room(8 * file.metadata.num_rows * file.metadata.num_columns, path)
            table = file.read()
    except pa.ArrowException as error:
        raise InputError(f"{path} is cut off, or is not a Parquet file ({error}): save it again") from None
    names = _headings(table.column_names, path)
    columns = dict(zip(names, table.columns, strict=True))
    return Sheet(path=path, columns=columns, label=_label(names, path, options), rows=np.arange(1, len(table) + 1))


def _encoding(path: Path, stated: str | None) -> str:
    with path.open("rb") as file:
        start = file.read(3)
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    return "utf-8-sig" if stated is None or start == codecs.BOM_UTF8 else stated


def _csv(path: Path, encoding: str, options: ReadOptions) -> Sheet:
    with path.open(encoding=encoding) as file:
        top = list(itertools.islice(file, _TOP_LINES))
        if any("\0" in line for line in top):
            raise InputError(f"{path} is not text: save it as 'CSV UTF-8', or name its encoding")
        delimiter, header = _header(top, path, options)
        names = _headings(header.cells, path)
        label = _label(names, path, options)
        body = _body(iter_rows(itertools.chain(top, file), delimiter, strict=True), header, path)
        parts: list[list[pa.Array]] = [[] for _ in names]
        numbers: list[int] = []
        # A piece at a time, as Python's strings take ten times the room of Arrow's.
        while rows := list(itertools.islice(body, 1 + _CELLS_AT_ONCE // len(names))):
            numbers += [row.number for row in rows]
            for part, cells in zip(parts, zip(*(row.cells for row in rows), strict=True), strict=True):
                part.append(pa.array(cells, pa.string()))
    if not numbers:
        raise InputError(f"{path} has no rows under its header, row {header.number}: give a row for each example")
    columns = {name: pa.chunked_array(part) for name, part in zip(names, parts, strict=True)}
    return Sheet(path=path, columns=columns, label=label, rows=np.array(numbers), delimiter=delimiter)


def _header(top: Sequence[str], path: Path, options: ReadOptions) -> tuple[str, Row]:
    """The first row that names the label's column, which also shows the delimiter. Titles may stand above it."""
    wanted = {plain(options.label)} if options.label else set(_LABELS)
    found = []
    for delimiter in DELIMITERS:
        try:
            rows = list(iter_rows(top, delimiter))
        except csv.Error:
            continue
        width = int(np.median([len(row.cells) for row in rows])) if rows else 0
        # A row directly under one as full is no header, whatever its cells say: "y" is also a common value.
        found += [
            (delimiter, row)
            for above, row in itertools.pairwise([Row(-1, []), *rows])
            if len(row.cells) >= max(2, width / 2) and (above.filled < row.filled or above.number < row.number - 1)
        ]
    if not found:
        raise InputError(f"{path} is no table: it needs a row of headings, and at least two columns")
    named = [pair for pair in found if wanted & set(map(plain, pair[1].cells))]
    delimiter, header = min(named or found, key=lambda pair: (pair[1].number, -len(pair[1].cells)))
    if not named and any(re.fullmatch(r"[-+]?\d*[.,]\d+", cell) for cell in header.cells):
        raise InputError(f"{path}, row {header.number}: these are numbers: put a row of column names above them")
    return delimiter, header


def _body(rows: Iterator[Row], header: Row, path: Path) -> Iterator[Row]:
    width, number = len(header.cells), 0
    try:
        for row in rows:
            number = row.number
            if number <= header.number or row.cells == header.cells:  # files joined end to end repeat it
                continue
            if len(row.cells) > width:
                raise InputError(
                    f"{path}, row {number} has {len(row.cells)} cells, but the header in row {header.number} has "
                    f"{width}: give each column a heading, and put semicolons between numbers that have decimal commas"
                )
            row.cells.extend([""] * (width - len(row.cells)))
            yield row
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: {error}: look for a stray quotation mark") from None


def _headings(cells: Sequence[str], path: Path) -> list[str]:
    names = [cell.strip() or f"Unnamed: {place}" for place, cell in enumerate(cells)]  # as pandas calls them
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"{path}: two columns are headed {name!r}: give each a name of its own")
        seen.add(name)
    return names


def _label(names: Sequence[str], path: Path, options: ReadOptions) -> str:
    if options.label in names:
        return str(options.label)
    wanted = [plain(options.label)] if options.label else _LABELS
    found = [name for name in names if plain(name) in wanted]
    if len(found) == 1:
        return found[0]
    shown = names if len(names) <= 30 else [*names[:15], *names[-15:]]
    if options.label:
        raise InputError(f"{path} has no column {options.label!r}: {choices(options.label, shown)}")
    raise InputError(f"{path}: say which column to predict, as in label: {names[-1]}. It has {', '.join(shown)}")
