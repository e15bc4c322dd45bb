"""A training's history, and the translation between the tables' column names and the keys that a store has.

Only this module knows how stored keys are spelled. A column that every study has is stored under its own name, and so
are `grad_norm` and `learned_NAME`. Any other is stored as `SPLIT:KEY`, where KEY identifies the metric's definition, so
that values measured under one definition are never shown under another. SPLIT is followed by the fingerprints of
what no identity covers: the examples of a given validation split or a further one, and the groups.
"""

from collections.abc import Mapping
from typing import Any

from study.core.columns import LEARNED, MetricColumn
from study.core.metrics import GRADIENT_NORM
from study.core.plan import Goal
from study.core.splits import GROUPS, TRAIN, VAL

# Columns of equal length: `epoch`, `time` (milliseconds since 1970) and the metrics. A gap is None, never NaN.
History = dict[str, list[Any]]
INDEX = ("epoch", "time")
# Where a learned threshold belongs, on the training split's losses. It is in no table, and format 1 did not store it.
THRESHOLD_TARGET = "threshold_target"

# Earlier releases read a stored metric's direction and unit from these last words, so no risk's label may end in one.
RESERVED_ENDINGS = ("loss", "acc", "error")


def append(history: History, row: Mapping[str, Any]) -> None:
    """Adds a row, with gaps wherever it and the history have different columns."""
    length = len(history.get("epoch", ()))
    for name in {**history, **row}:
        history.setdefault(name, [None] * length).append(row.get(name))


def last_epoch(history: History) -> int | None:
    return int(history["epoch"][-1]) if history.get("epoch") else None


def missing_epochs(history: History, goal: Goal, until: int) -> list[int]:
    """The epochs up to `until` that the goal evaluates and the history lacks."""
    present = set(history.get("epoch", ()))
    return [epoch for epoch in goal.evaluated_epochs if epoch <= until and epoch not in present]


def to_stored(history: History, goal: Goal) -> History:
    keys = _stored_keys(goal)
    return {keys.get(name, name): values for name, values in history.items()}


def from_stored(stored: History, goal: Goal) -> History:
    """Leaves out the risks, requested metrics and further splits that the goal does not have."""
    optional = {name: stored[key] for name, key in _stored_keys(goal).items() if key in stored}
    return {key: values for key, values in stored.items() if ":" not in key} | optional


def to_resume(stored: History, goal: Goal, epoch: int) -> History:
    """The rows up to a checkpoint's epoch, and only the columns that will still be measured.

    A column that stopped halfway would later make the training look complete for a goal that wants it.
    """
    rows = sum(each <= epoch for each in stored["epoch"])
    return {
        name: values[:rows]
        for name, values in from_stored(stored, goal).items()
        if name in (*INDEX, THRESHOLD_TARGET) or name in goal.columns or name.startswith(LEARNED)
    }


def has_metrics(stored: History, goal: Goal) -> bool:
    """Whether a stored history has every optional column of the goal."""
    return all(key in stored for key in _stored_keys(goal).values())


def measures_all_of(goal: Goal, other: Goal) -> bool:
    """Whether a goal evaluates the same epochs as another, and has all its metrics."""
    has_keys = set(_stored_keys(other).values()) <= set(_stored_keys(goal).values())
    return has_keys and goal.evaluated_epochs == other.evaluated_epochs


def definitions(history: History, goal: Goal) -> dict[str, str]:
    """For each optional column in a history, a text that changes when its definition does."""
    found = {name: key for name, key in _stored_keys(goal).items() if name in history and name != GRADIENT_NORM.name}
    return found | ({GRADIENT_NORM.name: ""} if GRADIENT_NORM.name in history else {})


def has_reserved_ending(label: str) -> bool:
    return label.rpartition("_")[2] in RESERVED_ENDINGS


def _stored_keys(goal: Goal) -> dict[str, str]:
    return {name: _stored_key(column, goal) for name, column in goal.optional_columns.items()}


def _stored_key(column: MetricColumn, goal: Goal) -> str:
    if column.split is None:
        return column.name
    fingerprints = [goal.split_fingerprints.get(column.split)]
    if GROUPS in column.metric.inputs:
        # A validation split that each seed takes out of `train` has its groups from there.
        source = TRAIN if column.split == VAL and VAL not in goal.split_fingerprints else column.split
        fingerprints.append(goal.group_fingerprints.get(source))
    return ".".join([column.split, *(each[:12] for each in fingerprints if each)]) + f":{column.metric.key}"
