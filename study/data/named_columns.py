"""The columns that `leave_out`, `folds` and a metric's `by` name. Each becomes an extra of the examples."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from study.core.errors import InputError
from study.core.splits import TRAIN, by_column
from study.data.classes import require_one_spelling
from study.data.examples import Array, Examples
from study.data.options import ReadOptions
from study.data.ties import Ties

_GAP = "(missing)"
_MOST_VALUES = 200


def added(found: Examples, sources: Mapping[str, tuple[str, Array]], ties: Ties, options: ReadOptions) -> Examples:
    """`sources` has, for each split, its part and its rows there. A part may lack a column."""
    splits, named = dict(found.splits), {}
    for name, parts in ties.named.items():
        named[name], codes = _coded(parts, name, ties.origin, options)
        for split, (part, rows) in sources.items():
            if part in codes and split in splits:
                extras = {**splits[split].extras, by_column(name): codes[part][rows]}
                splits[split] = replace(splits[split], extras=extras)
    return replace(found, splits=splits, named=named)


def _coded(
    parts: Mapping[str, Any], name: str, origin: object, options: ReadOptions
) -> tuple[tuple[str, ...], dict[str, Array]]:
    """The values, numbers before words, and for each part its rows' positions among them."""
    import pandas as pd  # Only here, as most studies name no such column.

    place, arrays = f"{origin}, column {name!r}", {part: np.asarray(each) for part, each in parts.items()}
    if arrays[TRAIN].ndim != 1 or arrays[TRAIN].dtype.names:
        raise InputError(f"{place} has several values for each example: name an array with one")
    codes, distinct = pd.factorize(np.concatenate([each.astype(object) for each in arrays.values()]))
    texts = [*map(_text, distinct), _GAP]
    counts = Counter[str]()
    for text, count in zip(texts, np.bincount(codes % len(texts), minlength=len(texts)), strict=True):
        if count:
            counts[text] += int(count)
    if not options.rerun:
        _check(counts, name, place, options)
        require_one_spelling(counts, name, options.recode.get(name, {}), origin, options)
    values = tuple(sorted(counts, key=_order))
    positions = np.array([values.index(text) if text in counts else -1 for text in texts], np.int64)[codes]
    ends = np.cumsum([len(each) for each in arrays.values()])[:-1]
    return values, dict(zip(arrays, np.split(positions, ends), strict=True))


def _check(counts: Counter[str], name: str, place: str, options: ReadOptions) -> None:
    if len(counts) > _MOST_VALUES:
        cure = "add a column that sorts them into a few bands, and name that"
        raise InputError(f"{place} has {len(counts):,} different values, and the limit is {_MOST_VALUES}: {cure}")
    if _GAP in counts and name == options.divided_by:
        raise InputError(f"{place} is empty in {counts[_GAP]:,} rows: fill them in, or delete those rows")


def _text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = " ".join(text.split())
    return _GAP if text in ("", "?") else text.removesuffix(".0") if _order(text)[0] < math.inf else text


def _order(text: str) -> tuple[float, str]:
    try:
        return (float(text) if math.isfinite(float(text)) else math.inf), text
    except ValueError:
        return math.inf, text
