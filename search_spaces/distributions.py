"""The axes that a search draws from: a range of real numbers, or a choice among finitely many values.

A place on an axis is a coordinate: in a range the number itself, and in a choice its index.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from search_spaces import grids
from search_spaces.document import Document, Key

_DIGITS = 3
_STEPS = 200  # the fewest values that rounding leaves in a range
_NARROWEST = 1e-6  # of a range, relative to its ends, so that its values differ within the 12 digits of a setting
_LARGEST = {"uniform": 1e100, "loguniform": 1e100, "integers": 2**53}


@dataclass(frozen=True)
class Range:
    """The numbers strictly between two ends, as an end is often not allowed: a step size of 0, or a beta of 1."""

    kind: str  # uniform or loguniform
    low: float
    high: float

    size = math.inf

    @property
    def extremes(self) -> Sequence[float]:
        return self.coordinate(0.0), self.coordinate(1.0)

    def coordinate(self, quantile: float, more_digits: int = 0) -> float:
        """Rounded, so that people can read and retype it."""
        decimals = -math.floor(math.log10((self.high - self.low) / _STEPS))
        if self.kind == "uniform":
            exact = self.low + quantile * (self.high - self.low)
        else:
            exact = self.low ** (1 - quantile) * self.high**quantile
            decimals = max(decimals, _DIGITS - 1 - math.floor(math.log10(exact)))
        decimals += more_digits
        value, step = round(exact, decimals), 10.0**-decimals
        value += step if value <= self.low else -step if value >= self.high else 0
        return float(grids.rounded(round(value, decimals)))

    def quantile(self, coordinate: float) -> float:
        scale = math.log if self.kind == "loguniform" else float
        return (scale(coordinate) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def value(self, coordinate: float) -> Any:
        return coordinate


@dataclass(frozen=True)
class Choice:
    values: Sequence[Any]  # distinct, and ascending if they are numbers

    @classmethod
    def of(cls, listed: Sequence[Any]) -> "Choice":
        distinct: dict[Any, Any] = {}
        for value in listed:
            distinct.setdefault(value if grids.is_number(value) else json.dumps(value), value)
        values = list(distinct.values())
        return cls(sorted(values) if all(map(grids.is_number, values)) else values)

    @property
    def kind(self) -> str:
        return "integers" if isinstance(self.values, range) else "choice"

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def is_ordered(self) -> bool:
        return self.kind == "integers" or all(map(grids.is_number, self.values))

    @property
    def extremes(self) -> Sequence[float]:
        """Every value of a list counts, as any of them may be a mistake."""
        return sorted({0, self.size - 1}) if self.kind == "integers" else range(self.size)

    def coordinate(self, quantile: float, more_digits: int = 0) -> float:
        return min(int(quantile * self.size), self.size - 1)

    def value(self, coordinate: float) -> Any:
        return self.values[int(coordinate)]


Distribution = Range | Choice


def axis(document: Document, key: Key, written: Any) -> Distribution:
    """A distribution, or else a choice among the values of a grid's axis."""
    if not (isinstance(written, dict) and len(written) == 1 and written.keys() <= set(grids.DISTRIBUTIONS)):
        return Choice.of(grids.axis(document, key, written))
    [(kind, ends)] = written.items()
    key = (*key, kind)
    if not (isinstance(ends, list) and len(ends) == 2 and all(map(grids.is_number, ends))):
        raise document.error(key, f"write [low, high] as two numbers, not {ends!r}")
    low, high = grids.rounded(ends)
    if max(abs(low), abs(high)) > _LARGEST[kind]:
        raise document.error(key, f"the ends must lie within ±{_LARGEST[kind]:g}")
    if low > high:
        raise document.error(key, f"the range is reversed: write [{high}, {low}]")
    if kind == "integers":
        if low % 1 or high % 1:
            raise document.error(key, f"the ends must be whole numbers, not {ends!r}: for others write uniform")
        return Choice(range(int(low), int(high) + 1))
    if kind == "loguniform" and low <= 0:
        raise document.error(key, "loguniform takes its end points, above 0, not exponents: write [1e-3, 1]")
    if high - low <= max(_NARROWEST * max(abs(low), abs(high)), 1 / _LARGEST[kind]):
        raise document.error(key, f"the range is empty: widen it, or write the single value {low} in its place")
    return Range(kind, float(low), float(high))
