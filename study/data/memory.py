"""Refuses a data set that cannot fit, before it is loaded."""

import os
from pathlib import Path

from study.core.errors import InputError

# The driver holds one copy and shares a second with the workers, and reading may need a third for a moment.
_COPIES = 3
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_room(size: int, origin: object, cure: str = "use fewer or smaller examples") -> None:
    total = _total_memory()
    if total is not None and _COPIES * size > total:
        raise InputError(
            f"{origin} takes {size / 1e9:,.1f} GB in memory, and a study needs {_COPIES} times that, but this machine "
            f"has {total / 1e9:,.1f} GB: {cure}, or use a larger machine"
        )


def _total_memory() -> int | None:
    if not hasattr(os, "sysconf"):
        return None
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(total, int(_CONTAINER_LIMIT.read_text()))
    except (OSError, ValueError):
        return total
