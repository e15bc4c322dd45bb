"""Gathers the small results of a long pass over large inputs, in flat memory."""

from collections.abc import Callable, Iterable
from typing import TypeVar

_AT_ONCE = 32
Part = TypeVar("Part")


def joined(parts: Iterable[Part], join: Callable[[list[Part]], Part]) -> Part:
    """Joins them on the way, because small arrays that stay keep the allocator from reusing the inputs between them."""
    kept: list[Part] = []
    for count, part in enumerate(parts, 1):
        kept.append(part)
        if count % _AT_ONCE == 0:
            kept[-_AT_ONCE:] = [join(kept[-_AT_ONCE:])]
    return kept[0] if len(kept) == 1 else join(kept)
