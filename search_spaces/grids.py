"""The values along one axis of a grid."""

import math
from typing import Any

from search_spaces import limits
from search_spaces.document import Document, Key, choices

GENERATORS = ("linspace", "logspace")
DISTRIBUTIONS = ("uniform", "loguniform", "integers")


def rounded(value: Any) -> Any:
    """Floats at 12 significant digits, so that 0.1 + 0.2 and 0.3 are one setting, however a grid computed it."""
    if isinstance(value, float):
        return float(f"{value:.12g}") + 0.0
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    if isinstance(value, dict):
        return {name: rounded(item) for name, item in value.items()}
    return value


def axis(document: Document, key: Key, written: Any) -> list[Any]:
    """The values of an axis, written as a list, a generator or a single value."""
    if isinstance(written, dict):
        return _generate(document, key, written)
    if written == []:
        raise document.error(key, "this list is empty: give at least one value")
    return list(rounded(written if isinstance(written, list) else [written]))


def _generate(document: Document, key: Key, written: dict[str, Any]) -> list[float]:
    if len(written) != 1:
        raise document.error(key, "a generator has one key, as in {linspace: [0, 0.9, 10]}")
    [(kind, arguments)] = written.items()
    key = (*key, kind)
    if kind in DISTRIBUTIONS:
        raise document.error(key, "a distribution needs a number of draws: add a line such as 'search: {draws: 16}'")
    if kind not in GENERATORS:
        raise document.error(key, f"unknown generator: {choices(kind, (*GENERATORS, *DISTRIBUTIONS))}")
    if not (isinstance(arguments, list) and len(arguments) == 3 and all(map(is_number, arguments))):
        raise document.error(key, f"write [first, last, count] as three numbers, not {arguments!r}")
    first, last, count = arguments
    if count != int(count) or not 1 <= count <= limits.TRIALS:
        raise document.error(key, f"the count must be a whole number from 1 to {limits.TRIALS:,}, not {count}")
    if kind == "logspace" and min(first, last) <= 0:
        raise document.error(key, "logspace takes its end points, above 0, not exponents: write [1e-3, 1, 4]")
    steps = max(int(count) - 1, 1)
    if kind == "logspace":
        points = [first ** (1 - i / steps) * last ** (i / steps) for i in range(int(count))]
    else:
        points = [(first * (steps - i) + last * i) / steps for i in range(int(count))]
        # A grid that crosses zero must contain exactly 0. Rounding to significant digits would leave 1e-17.
        points = [0.0 if abs(point) < 1e-14 * min(abs(first), abs(last)) else point for point in points]
    return list(rounded(points))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
