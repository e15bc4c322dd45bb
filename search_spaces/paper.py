"""The protocol of Holland (2024), whose seeds and grids serve where a study file gives none."""

import hashlib
import itertools
from collections.abc import Iterable
from typing import Any

SEEDS = (17716, 961412, 457707, 491380, 1029701)

GRIDS: dict[str, dict[str, Any]] = {
    "cvar": {"beta": {"linspace": [0, 0.9, 10]}},
    "dro": {"radius": [(1 / (1 - tenths / 10) - 1) ** 2 / 2 for tenths in range(10)]},
    "flooding": {"theta": {"linspace": [0.01, 1, 10]}},
    "softad": {"theta": [0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5, 0.75]},
    "tilted": {"gamma": {"linspace": [0, 2, 10]}},
}


def seeds(count: int) -> list[int]:
    """The paper's five seeds, then further fixed seeds. Asking for more never changes the earlier ones."""
    return list(SEEDS[:count]) + _further("seed", len(SEEDS), count - len(SEEDS), SEEDS)


def confirmation_seeds(count: int, taken: Iterable[int]) -> list[int]:
    """Another fixed sequence, without the seeds that are `taken`."""
    return _further("confirmation seed", 0, count, taken)


def _further(name: str, start: int, count: int, taken: Iterable[int]) -> list[int]:
    found, excluded, positions = dict[int, None](), set(taken), itertools.count(start)
    while len(found) < count:
        digest = hashlib.sha256(f"risksweep {name} {next(positions)}".encode()).digest()
        if (seed := int.from_bytes(digest[:4]) >> 1) not in excluded:
            found[seed] = None
    return list(found)
