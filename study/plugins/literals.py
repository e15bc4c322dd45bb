"""Writes a value of the running interpreter as Python source that gives it back exactly."""

import enum
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

_MOST_VALUES = 10_000


class Unwritable(Exception):
    """Its text says what the value is."""


def literal(value: Any, name_of: Callable[[Any], str]) -> str:
    """`name_of` gives the name of a function, a class or any other object, or raises `Unwritable`."""

    def each(items: Any) -> list[str]:
        _require_small(len(items), f"a {type(value).__name__}")
        return [literal(item, name_of) for item in items]

    kind = type(value)
    if value is None or kind in (bool, int, str, bytes, range) or (kind is float and math.isfinite(value)):
        return repr(value)
    if kind is float:
        return f"{name_of(float)}('{value}')"
    if kind in (list, tuple):
        items = "".join(f"{item}, " for item in each(value)).rstrip()
        return f"[{items}]" if kind is list else f"({items})"
    if kind in (set, frozenset):
        return f"{name_of(kind)}([{', '.join(sorted(each(value)))}])"
    if kind is dict:
        return "{" + ", ".join(map("{}: {}".format, each(value), each(value.values()))) + "}"
    if isinstance(value, enum.Enum):
        return f"{name_of(kind)}({literal(value.value, name_of)})"
    if isinstance(value, Path | torch.device):
        return f"{name_of(Path if isinstance(value, Path) else kind)}({str(value)!r})"
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufU":
        _require_small(value.size, "an array")
        array = f"{name_of(np.array)}({literal(value.tolist(), name_of)}, {str(value.dtype)!r})"
        return array if kind is np.ndarray else f"{array}[()]"
    if kind is torch.Tensor and not value.requires_grad:
        _require_small(value.numel(), "a tensor")
        return f"{name_of(torch.tensor)}({literal(value.tolist(), name_of)}, dtype={name_of(value.dtype)})"
    return name_of(value)


def _require_small(count: int, what: str) -> None:
    if count > _MOST_VALUES:
        raise Unwritable(f"{what} of {count:,} values, past the limit of {_MOST_VALUES:,}")


def home(value: Any) -> tuple[str, str] | None:
    """The shortest module and the name under which another process can import this very object, if it can."""
    written = str(value).rpartition(".")[2] if isinstance(value, torch.dtype) else ""
    name, module = getattr(value, "__name__", written), getattr(value, "__module__", None) or type(value).__module__
    if not isinstance(name, str) or not name.isidentifier() or module.startswith(("__main__", "risksweep_plugin_")):
        return None
    parts = module.split(".")
    above = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    for place in (*above[:-1], *["torch.nn.functional"] * (module == "torch._C._nn"), module):
        if vars(sys.modules.get(place, sys)).get(name) is value:
            return place, name
    return None
