"""Pixels come from 0 to 255, or from 0 to 1. A model that learned one scale gives one answer to all of the other."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN, VAL
from study.data.examples import Array, Examples
from study.data.options import ReadOptions
from study.data.stream import Stream

Scale = Literal["bytes", "small"]  # small pixels run from 0 to 1, from −1 to 1, or are standardised
LARGEST_SMALL, _LOWEST_WHITE = 8, 32
_FEWEST_PIXELS = 256  # shorter rows are more likely a table's
_ROWS_SEEN = 64
WORDS = {"bytes": "pixels from 0 to 255", "small": "pixels on a small scale, such as 0 to 1"}


def of(x: Array | Stream) -> Scale | None:
    """None for inputs that do not look like images. It is decided by some evenly spaced examples."""
    if isinstance(x, Stream) and x.is_dict:
        return None
    if len(x.shape) == 4:
        return _of_values(some_of(x))
    are_bytes = x.dtype == np.uint8 and math.prod(x.shape[1:]) >= _FEWEST_PIXELS and _of_values(some_of(x)) == "bytes"
    return "bytes" if are_bytes else None


def some_of(x: Array | Stream) -> Array:
    rows = x[:: -(-len(x) // _ROWS_SEEN)]
    return np.asarray(rows.read(rows.items).inputs if isinstance(rows, Stream) else rows)


def is_other(values: Array, scale: Scale | None) -> bool:
    """Whether the values are plainly on the other scale. A dark image is not, and nor is an outlier."""
    if scale is None or not values.size or _of_values(values) in (scale, None):
        return False
    are_whole = bool((values == values.round()).all())
    return not are_whole if scale == "bytes" else are_whole or bool(values.mean() > LARGEST_SMALL)


def recorded(examples: Examples, origin: object, options: ReadOptions) -> Examples:
    """With the scale in their encoding, for an exported model. Only a further split may be on the other scale."""
    if (scale := of(examples.splits[TRAIN].x)) is None:
        return examples
    for name in (VAL, TEST):
        if name in examples.splits and not options.rerun and is_other(some_of(examples.splits[name].x), scale):
            problem = f"{TRAIN} has {WORDS[scale]}, and {name} has {WORDS['small' if scale == 'bytes' else 'bytes']}"
            raise InputError(f"{origin}: {problem}: divide both by 255, or neither")
    return replace(examples, encoding={**(examples.encoding or {}), "pixels": scale})


def _of_values(values: Array) -> Scale | None:
    lowest, highest = float(values.min()), float(values.max())
    if max(-lowest, highest) < LARGEST_SMALL:
        return "small"
    return "bytes" if lowest >= 0 and _LOWEST_WHITE < highest < 256 else None
