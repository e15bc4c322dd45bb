"""The columns that a user sees in a table of inputs. A category is one of them, although it takes several numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from criteria.tables import numerals
from study.core.splits import TRAIN
from study.data.examples import Array, Examples

_WIDEST_TABLE = 1000  # wider arrays are signals or embeddings
_ROWS_TRIED = 2000


class Feature(NamedTuple):
    name: str
    span: slice
    is_category: bool = False
    gaps: tuple[int, ...] = ()  # the inputs that are 1 where its value is missing

    def of(self, x: Array) -> Array:
        """A number for each row."""
        block = x[:, self.span]
        return np.asarray(block @ np.arange(1, block.shape[1] + 1, dtype=np.float32))


def of(examples: Examples) -> list[Feature]:
    """None for images and streams. The columns of an array without names are x0, x1 and so on."""
    if examples.stream is not None or len(examples.input_shape) != 1:
        return []
    if examples.encoding is None:
        return _of_array(examples) if examples.input_shape[0] <= _WIDEST_TABLE else []
    found, start = [], 0
    for each in examples.encoding["features"]:
        count = len(each["categories"] or ())
        width = (1 if each["categories"] is None or count == 2 else count) + each["marks_gaps"]
        span = slice(start, start + (width if count else 1))
        gaps = [start + at for at, word in enumerate(each["categories"] or ()) if count > 2 and numerals.is_gap(word)]
        gaps += [start + width - 1] * each["marks_gaps"]
        found.append(Feature(each["name"], span, is_category=count > 0, gaps=tuple(gaps)))
        start += width
    return found


def _of_array(examples: Examples) -> list[Feature]:
    names = examples.columns or [f"x{position}" for position in range(examples.input_shape[0])]
    columns = [Feature(name, slice(position, position + 1)) for position, name in enumerate(names)]
    return with_categories_joined(columns, examples.splits[TRAIN].x)


def with_categories_joined(features: Sequence[Feature], x: Array) -> list[Feature]:
    """Neighbouring columns of numbers that never have more than one 1 among them are one category."""
    x, found = x[:: max(1, len(x) // _ROWS_TRIED)], list[Feature]()
    ones = None
    for each in features:
        column = x[:, each.span.start]
        is_binary = not each.is_category and bool(np.all((column == 0) | (column == 1)))
        if is_binary and ones is not None and found[-1].span.stop == each.span.start and not column[ones].any():
            found[-1] = Feature(found[-1].name, slice(found[-1].span.start, each.span.stop), is_category=True)
            ones |= column == 1
        else:
            found.append(each)
            ones = column == 1 if is_binary else None
    return found
