"""The cells of one column in one file, as numbers or as words."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from criteria.tables import Column, Table, numerals
from study.data.examples import Array

_LARGEST = float(np.finfo(np.float32).max)


class Numbers(NamedTuple):
    values: Array  # float64, with NaN where there is no usable number
    gaps: Array  # the positions of the cells that are empty, or say NA or the like
    wrong: Array  # the positions of the other cells without a usable number


class Words(NamedTuple):
    distinct: list[str]  # in sorted order, with "" for an empty cell
    codes: Array  # each cell's position in `distinct`


@dataclass(frozen=True, eq=False)
class Cells:
    table: Table
    column: Column
    mark: str = "."

    def numbers(self) -> Numbers:
        values = self.column.numbers(self.mark)
        unusable = np.flatnonzero(~(np.abs(values) <= _LARGEST))
        if not unusable.size:
            return Numbers(values, unusable, unusable)
        if self.column.is_text:
            texts, codes = _coded(self.column.cells.take(unusable))
            is_gap = np.array([numerals.is_gap(text.strip()) for text in texts])[codes]
        else:
            is_gap = np.isnan(values[unusable])
        values = values.copy()
        values[unusable] = np.nan
        return Numbers(values, unusable[is_gap], unusable[~is_gap])

    def words(self) -> Words:
        """Texts that differ only in spacing, or in how Unicode composes their accents, are one word."""
        values, codes = _coded(self.column.cells)
        texts = [_word(value) for value in values]
        distinct = sorted(set(texts))
        position = {word: index for index, word in enumerate(distinct)}
        return Words(distinct, np.array([position[text] for text in texts], np.int32)[codes])

    def renamed(self, names: Mapping[str, str]) -> Column:
        """The column as text, with new names for some of its words."""
        distinct, codes = self.words()
        values = pa.array([names.get(word, word) for word in distinct], pa.string()).take(codes)
        return replace(self.column, values=pa.chunked_array([values]))

    @property
    def has_words(self) -> bool:
        """False for lists, bytes and the like."""
        return self.column.is_text_or_numbers or pa.types.is_temporal(self.column.type)

    def text(self, position: int) -> str:
        return _word(self.column.cells[int(position)].as_py())

    def place(self, position: int) -> str:
        return f"{self.table.path}, row {self.table.rows[position]}, column {self.column.name!r}"

    def why_no_number(self, position: int) -> str:
        text = self.text(position)
        if not (marks := numerals.possible_marks(text)):
            return f"{text[:40]!r} is not a finite number"
        if self.mark not in marks and self.column.is_text:
            return f"{text[:40]!r} is not written with this file's decimal mark, {self.mark!r}"
        return f"{text[:40]!r} is too large for float32, whose limit is 3.4e38"


def category_name(word: str) -> str:
    """pandas writes the code 3 as 3.0 in a column that has gaps."""
    return word.removesuffix(".0") if word.removesuffix(".0").lstrip("-").isdecimal() else word


def _coded(cells: pa.ChunkedArray) -> tuple[list[Any], Array]:
    if pa.types.is_float16(cells.type):
        cells = cells.cast(pa.float32())
    if pa.types.is_temporal(cells.type):  # Python's times have no nanoseconds.
        cells = cells.cast(pa.string())
    coded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def _word(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return " ".join(unicodedata.normalize("NFC", str(value)).split())
