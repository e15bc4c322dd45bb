"""Decides which extras a setting's criterion gets, and refuses a setting whose data lacks what it needs."""

from typing import Any

from search_spaces.document import Document
from search_spaces.expansion import Point
from study.core.specification import Data
from study.core.splits import GROUPS, TRAIN
from study.planning.identity import BoundComponent

_OF_GROUPS = (GROUPS, "num_groups", "group_sizes")
_OF_EXAMPLES = (GROUPS, "labels", "outputs", "indices")
_GIVE_GROUPS = "the training data has no groups: name them with the dataset's key group, or give an array g_train"


def supplied(point: Point, criterion: BoundComponent, data: Data, document: Document) -> list[str]:
    """The extras that it names and that the data has."""
    at, steps, place = ("methods", point.method), point.recipe.steps, point.recipe.layers.place
    lacking = [*(() if TRAIN in data.groups else _OF_GROUPS), *(["class_sizes"] if data.regression else ())]
    for key in ("over", "balance"):
        if getattr(steps, key) == GROUPS and GROUPS in lacking:
            raise document.error(place(key), f"on the task {point.task}, {_GIVE_GROUPS}")
    if steps.balance == "classes" and data.regression:
        raise document.error(place("balance"), "regression has no classes: balance groups, or remove it")
    if criterion.computes_cross_entropy and point.recipe.value("loss") != "cross_entropy":
        raise document.error(
            at, f"{criterion.component.name} computes the plain cross-entropy itself: remove the other loss"
        )
    if criterion.is_mean:
        return []
    for name, is_required in criterion.extras.items():
        if is_required and name in lacking:
            lack = _GIVE_GROUPS if name in _OF_GROUPS else "regression has no classes"
            raise document.error(at, f"its criterion needs {name}, and on the task {point.task} {lack}")
        if steps.over == GROUPS and name in _OF_EXAMPLES:
            raise document.error(place("over"), f"{point.method} needs each example's {name}, not means: remove over")
    return [name for name in criterion.extras if name not in lacking]


def identity_payload(point: Point, criterion: BoundComponent, names: list[str], data: Data) -> dict[str, Any]:
    """Groups are in an identity only if the training sees them. A built-in criterion's name says what it is given."""
    steps = point.recipe.steps
    sees_groups = GROUPS in (steps.over, steps.balance) or any(name in _OF_GROUPS for name in names)
    is_own = criterion.component.name in criterion.plugins
    return ({"groups": data.groups[TRAIN]} if sees_groups else {}) | ({"extras": names} if is_own and names else {})
