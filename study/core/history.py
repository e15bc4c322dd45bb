"""A training's history, and the translation between the tables' column names and the keys that a store has.

Only this module knows how stored keys are spelled. A column that every study has is stored under its own name, and so
are `grad_norm` and `learned_NAME`. Any other is stored as `SPLIT:KEY`, where KEY identifies the metric's definition, so
that values measured under one definition are never shown under another. SPLIT is followed by the fingerprints of
what no identity covers: the examples of a given validation split or a further one, and the groups. Each
group's own results (`by_group.py`) are stored under their names, after the same SPLIT.
"""

import math
from collections.abc import Mapping
from typing import Any

from study.core.by_group import EXAMPLES, GroupKey, GroupValues, is_group
from study.core.columns import LEARNED, MetricColumn
from study.core.metrics import OF_TRAINING
from study.core.plan import Goal
from study.core.splits import GROUPS

# Columns of equal length: `epoch`, `time` (milliseconds since 1970) and the metrics. A gap is None, never NaN.
History = dict[str, list[Any]]
INDEX = ("epoch", "time")
# For each stored key that was added to a trained history, the epochs in which it was never measured. A split's results
# by group count as one key.
Gaps = dict[str, list[int]]
# Where a learned threshold belongs, on the training split's losses. It is in no table.
THRESHOLD_TARGET = "threshold_target"
# Every evaluated epoch of every learner has this column. Attempts that agree in it have the same numbers.
WITNESS = "train_loss"

_GROUPS = ":group."


def append(history: History, row: Mapping[str, Any]) -> None:
    """Adds a row, with gaps wherever it and the history have different columns."""
    length = len(history.get("epoch", ()))
    for name in {**history, **row}:
        history.setdefault(name, [None] * length).append(row.get(name))


def last_epoch(history: History) -> int | None:
    return int(history["epoch"][-1]) if history.get("epoch") else None


def row_at(history: History, epoch: int) -> dict[str, Any]:
    """Nothing, if the epoch was not evaluated."""
    if epoch not in history.get("epoch", ()):
        return {}
    row = history["epoch"].index(epoch)
    return {name: values[row] for name, values in history.items()}


def selected_epoch(history: History, goal: Goal) -> int | None:
    """Where the goal's rule looks at a training. Under `best` that is the earliest of its best epochs so far."""
    if goal.rule.epoch != "best":
        return goal.epochs if goal.rule.epoch == "last" else int(goal.rule.epoch)
    rows = [row for row, epoch in enumerate(history.get("epoch", ())) if epoch <= goal.epochs and goal.evaluates(epoch)]
    scored = {row: found for row in rows if (found := score(history, goal, row)) is not None}
    return int(history["epoch"][max(scored, key=scored.__getitem__)]) if scored else None


def score(history: History, goal: Goal, row: int) -> tuple[float, ...] | None:
    """What the rule ranks a row of the history by, so that higher is better. None if the row lacks its metric."""

    def signed(name: str) -> float:
        value: float | None = history[name][row] if name in history else None
        return -math.inf if value is None else value if goal.columns[name].metric.higher_is_better else -value

    found = tuple(signed(name) for name in (goal.rule.metric, goal.rule.prefer_epoch) if name)
    return None if found[0] == -math.inf else found


def groups_at(history: History, goal: Goal, epoch: int) -> GroupValues:
    """Each group's results, on the splits for which the history has them at this epoch."""
    found: GroupValues = {}
    for name, value in row_at(history, epoch).items():
        if key := GroupKey.parse(name):
            found[key] = next(filter(None, history[name]), None) if key.quantity == EXAMPLES else value
    sized = {key.split for key, value in found.items() if value and key.quantity == EXAMPLES}
    measured = {key.split for key, value in found.items() if value is not None and key.quantity != EXAMPLES}
    whole = sized & measured & goal.grouped_splits.keys()
    return {key: value for key, value in found.items() if key.split in whole}


def missing_epochs(history: History, goal: Goal, until: int) -> list[int]:
    """The epochs up to `until` that the goal evaluates and the history lacks."""
    present = set(history.get("epoch", ()))
    return [epoch for epoch in goal.evaluated_epochs if epoch <= until and epoch not in present]


def to_stored(history: History, goal: Goal) -> History:
    places = group_places(goal)
    keys = stored_keys(goal) | {
        name: f"{places[key.split]}:{name}" for name in history if (key := GroupKey.parse(name))
    }
    return {keys.get(name, name): values for name, values in history.items()}


def from_stored(stored: History, goal: Goal) -> History:
    """Leaves out the risks, requested metrics and further splits that the goal does not have."""
    optional = {name: stored[key] for name, key in stored_keys(goal).items() if key in stored}
    if places := set(group_places(goal).values()):
        parts = ((*key.partition(":"), values) for key, values in stored.items())
        optional |= {name: values for place, _, name, values in parts if place in places and is_group(name)}
    return {key: values for key, values in stored.items() if ":" not in key} | optional


def to_resume(stored: History, goal: Goal, epoch: int) -> History:
    """The rows up to a checkpoint's epoch, and only the columns that will still be measured.

    A column that stopped halfway would later make the training look complete for a goal that wants it.
    """
    rows = sum(each <= epoch for each in stored["epoch"])
    return {
        name: values[:rows]
        for name, values in from_stored(stored, goal).items()
        if name in (*INDEX, THRESHOLD_TARGET) or name in goal.columns or name.startswith(LEARNED) or is_group(name)
    }


def gaps_to_resume(stored: History, gaps: Gaps, goal: Goal, epoch: int) -> Gaps:
    """The gaps of `to_resume`: all its rows lack the goal's columns that are new."""
    past = [each for each in stored["epoch"] if each <= epoch]
    keys = [*stored_keys(goal).values(), *group_keys(goal).values()]
    found = {key: [each for each in past if not is_measured(stored, gaps, key, each)] for key in keys}
    return {key: epochs for key, epochs in found.items() if epochs}


def with_row(stored: History, gaps: Gaps, goal: Goal, epoch: int, row: Mapping[str, Any]) -> tuple[History, Gaps]:
    """Adds values that were measured after the training to one epoch. `row` has the tables' names."""
    added, epochs = to_stored({name: [value] for name, value in row.items()}, goal), stored["epoch"]
    grouped = {key.split for name in row if (key := GroupKey.parse(name))}
    keys = [*(key for name, key in stored_keys(goal).items() if name in row), *map(group_keys(goal).get, grouped)]
    gaps = gaps | {
        key: [each for each in epochs if each != epoch and not is_measured(stored, gaps, key, each)]
        for key in filter(None, keys)
    }
    columns = {key: list(stored.get(key, [None] * len(epochs))) for key in added}
    for name, [value] in added.items():
        columns[name][epochs.index(epoch)] = value
    return stored | columns, {key: lacking for key, lacking in gaps.items() if lacking}


def is_measured(stored: History, gaps: Gaps, key: str, epoch: int) -> bool:
    """`key` is one of `stored_keys` or `group_keys`."""
    is_there = key in stored or (key.endswith(_GROUPS) and any(each.startswith(key) for each in stored))
    return is_there and epoch not in gaps.get(key, ())


def stored_keys(goal: Goal) -> dict[str, str]:
    """By the name of each optional column."""
    return {name: _stored_key(column, goal) for name, column in goal.optional_columns.items()}


def group_keys(goal: Goal) -> dict[str, str]:
    """By split, what the stored keys of its results by group begin with."""
    return {split: place + _GROUPS for split, place in group_places(goal).items()}


def definitions(history: History, goal: Goal) -> dict[str, str]:
    """For each optional column in a history and each split with groups, a text that changes with its definition."""
    found = {name: key for name, key in stored_keys(goal).items() if name in history and name not in OF_TRAINING}
    grouped = {key.split for name in history if (key := GroupKey.parse(name))}
    found |= {split: place for split, place in group_places(goal).items() if split in grouped}
    return found | {name: "" for name in OF_TRAINING if name in history}


def group_places(goal: Goal) -> dict[str, str]:
    """For each split that has groups, a text that changes when its examples or their groups do."""
    return {split: _place(split, goal, with_groups=True) for split in goal.grouped_splits}


def _stored_key(column: MetricColumn, goal: Goal) -> str:
    if column.split is None:
        return column.name
    metric = column.metric
    by = f".{goal.splits_by(metric.by).get(column.split, '')[:12]}" if metric.by else ""
    return f"{_place(column.split, goal, GROUPS in metric.inputs)}{by}:{metric.key}"


def _place(split: str, goal: Goal, with_groups: bool) -> str:
    fingerprints = [goal.split_fingerprints.get(split), goal.grouped_splits.get(split) if with_groups else None]
    return ".".join([split, *(each[:12] for each in fingerprints if each)])
