"""Each group's results in a history. They are in no table of trials, and a training is complete without them."""

from collections.abc import Iterable
from typing import NamedTuple, Self

EXAMPLES = "examples"
METRICS = ("loss", "acc")
FEWEST_TO_MEASURE = 20  # with fewer examples, one moves an accuracy by more than 5 points

_PREFIX = "group."
_MOST_NAMED = 4
# Counted over all splits. More groups would make the records, and MLflow, many times larger.
_MOST_IN_EVERY_EPOCH, _MOST_AT_THE_ENDS = 100, 1000


class GroupKey(NamedTuple):
    """`position` is the group's among `Plan.groups`, and `quantity` is `EXAMPLES` or one of `METRICS`."""

    split: str
    position: int
    quantity: str

    @property
    def name(self) -> str:
        return f"{_PREFIX}{self.split}.{self.position}.{self.quantity}"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        if not is_group(name):
            return None
        split, position, quantity = name.removeprefix(_PREFIX).split(".")
        return cls(split, int(position), quantity)


GroupValues = dict[GroupKey, float | None]


def is_group(name: str) -> bool:
    return name.startswith(_PREFIX)


def by_task(remarks: Iterable[tuple[str, str]], tasks: int) -> str:
    """Lists pairs of a task and a remark on a group: each remark once, with its tasks unless it holds for all."""
    where: dict[str, dict[str, None]] = {}
    for task, remark in remarks:
        where.setdefault(remark, {})[task] = None
    named = [remark if len(own) == tasks else f"{remark} ({', '.join(own)})" for remark, own in where.items()]
    more = f"; and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
    return "; ".join(named[:_MOST_NAMED]) + more


def quantities_to_store(groups: int, epoch: int, last: int) -> tuple[str, ...]:
    """For an evaluation that measures so many groups over all splits. Their sizes are the same in every epoch."""
    if epoch in (0, last):
        return (EXAMPLES, *METRICS) if groups <= _MOST_AT_THE_ENDS else ()
    return METRICS if groups <= _MOST_IN_EVERY_EPOCH else ()
