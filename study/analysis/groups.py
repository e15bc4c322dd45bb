"""The table of the selected trials by group."""

from collections.abc import Iterable

import pandas as pd

from study.core.by_group import EXAMPLES, FEWEST_TO_MEASURE, METRICS, GroupKey, GroupValues, by_task
from study.core.plan import Goal, Plan, Trial
from study.core.splits import TRAIN

COLUMNS = ["task", "method", "seed", "split", "group", EXAMPLES, *METRICS]


def table(plan: Plan, measured: Iterable[tuple[Trial, GroupValues]]) -> pd.DataFrame:
    """A split has no row for a group that it lacks."""
    rows = []
    for trial, values in measured:
        labels, names = (
            (trial.setting.task, trial.setting.method, trial.seed),
            plan.groups[trial.specification.data.key],
        )
        for split in plan.goal_of(trial).grouped_splits:
            for position, name in enumerate(names):
                if examples := values.get(GroupKey(split, position, EXAMPLES)):
                    numbers = (values.get(GroupKey(split, position, metric)) for metric in METRICS)
                    rows.append((*labels, split, name, examples, *numbers))
    return pd.DataFrame(rows, columns=COLUMNS).astype({EXAMPLES: int} | dict.fromkeys(METRICS, float))


def are_whole(values: GroupValues, goal: Goal) -> bool:
    """Whether they cover the splits that have groups. The training split's are lost with the weights, and may lack."""
    return bool(values) and goal.grouped_splits.keys() - {TRAIN} <= {key.split for key in values}


def too_small(rows: pd.DataFrame) -> str:
    """One sentence for all the groups of a `table` that are too small to measure, with their counts. Or nothing."""
    small = rows[(rows[EXAMPLES] < FEWEST_TO_MEASURE) & (rows["split"] != TRAIN)]
    counts = small.groupby(["task", "group", "split"], sort=False, as_index=False)[[EXAMPLES]].min()
    found = [(task, f"{group!r} has {count} in {split}") for task, group, split, count in counts.to_numpy()]
    listed = by_task(found, rows["task"].nunique())
    return listed and f"Groups with fewer than {FEWEST_TO_MEASURE} examples are too small to measure: {listed}."
