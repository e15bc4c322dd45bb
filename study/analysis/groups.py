"""The table of the selected trials by group."""

from collections.abc import Iterable, Iterator

import pandas as pd

from study.core.by_group import EXAMPLES, FEWEST_TO_MEASURE, METRICS, GroupKey, GroupValues
from study.core.plan import Plan, Trial
from study.core.splits import TRAIN

COLUMNS = ["task", "method", "seed", "split", "group", EXAMPLES, *METRICS]
_MOST_NAMED = 10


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


def too_small(rows: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """For each task of a `table` that has groups too small to measure, a sentence that gives their counts."""
    small = rows[(rows[EXAMPLES] < FEWEST_TO_MEASURE) & (rows["split"] != TRAIN)]
    for task, of_task in small.groupby("task", sort=False):
        counts = of_task.groupby(["group", "split"], sort=False, as_index=False)[[EXAMPLES]].min()
        named = [f"{group!r} has {count} in {split}" for group, split, count in counts.itertuples(index=False)]
        more = f"; and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
        listed = "; ".join(named[:_MOST_NAMED]) + more
        yield str(task), f"Groups with fewer than {FEWEST_TO_MEASURE} examples are too small to measure: {listed}."
