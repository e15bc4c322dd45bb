"""How a data set is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keys of `Data.parameters`. The study file's schema describes them."""

    pad: int | None = None
    regression: bool = False
    test: str | None = None  # relative to the folder that holds the data, so that the two can move together
    test_fraction: float | None = None
    label: str | None = None
    ignore: Sequence[str] = ()
    decimal: str | None = None
    encoding: str | None = None
    image_size: Sequence[int] | None = None
    function: str | None = None  # its reference
    arguments: dict[str, Any] = field(default_factory=dict)
