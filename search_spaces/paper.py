"""The protocol of Holland (2024), which supplies whatever a study file leaves out."""

import hashlib
import itertools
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
    found = dict.fromkeys(SEEDS[:count])
    positions = itertools.count(len(SEEDS))
    while len(found) < count:
        digest = hashlib.sha256(f"risksweep seed {next(positions)}".encode()).digest()
        found[int.from_bytes(digest[:4]) >> 1] = None
    return list(found)
