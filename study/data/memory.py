"""Refuses a data set that cannot fit, before it is loaded."""

from study.core.errors import InputError
from study.host import allocation

# The driver holds one copy and shares a second with the workers, and reading may need a third for a moment.
_COPIES = 3


def has_room(size: int) -> bool:
    return _COPIES * size <= _total_memory()


def require_room(size: int, origin: object, cure: str = "use fewer or smaller examples") -> None:
    if not has_room(size):
        raise InputError(
            f"{origin} takes {size / 1e9:,.1f} GB in memory, and a study needs {_COPIES} times that, but this machine "
            f"has {_total_memory() / 1e9:,.1f} GB: {cure}, or use a larger machine"
        )


def _total_memory() -> int:
    return allocation.memory()
