"""The selected trials' numbers by group."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from study.analysis.results import Results
from study.core.by_group import EXAMPLES, FEWEST_TO_MEASURE, METRICS, GroupKey, GroupValues, by_task
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY
from study.core.plan import Goal, Plan, Trial
from study.core.splits import GROUPS, TEST, TRAIN, VAL, role

WORST = {"acc": "worst_group_acc", "loss": "worst_group_loss"}
_TRIAL = ["task", "method", "seed"]
COLUMNS = ["task", "method", "seed", "split", "group", EXAMPLES, *METRICS]


class ByGroup:
    """A method counts only if each of its selected trials has its groups' results: a part would be a biased sample.

    Attributes:
        rows: As `Study.groups`.
        lacking: By task, the methods that are left out.
    """

    def __init__(self, results: Results) -> None:
        self.results = results
        self.lacking: dict[str, list[str]] = {}
        measured: list[tuple[Trial, GroupValues]] = []
        found: dict[tuple[str, int], GroupValues] = {}
        for (task, method), chosen in results.selection.choices.groupby(["task", "method"], sort=False):
            of_method = []
            for trial_id, epoch in chosen[["trial_id", "epoch"]].itertuples(index=False):
                if results.plan.goal_of(trial := results.trials[trial_id]).grouped_splits:
                    if (key := (trial.training, int(epoch))) not in found:
                        found[key] = results.evidence.groups(results.as_stored(trial_id), int(epoch))
                    of_method.append((trial, found[key]))
            if all(are_whole(values, results.plan.goal_of(trial)) for trial, values in of_method):
                measured += of_method
            else:
                self.lacking.setdefault(str(task), []).append(str(method))
        self.rows = table(results.plan, measured)

    def shown_splits(self, task: str) -> list[str]:
        """The test splits other than corrupted copies, or without any, the nearest thing that has groups."""
        present = list(self.rows.loc[self.rows["task"] == task, "split"].unique())
        copies = self.results.copies(task)
        tests = [split for split in present if role(split) == TEST and split not in copies]
        return tests or next(([each] for kind in (TEST, VAL, TRAIN) for each in present if role(each) == kind), [])

    def shown(self, table: pd.DataFrame) -> pd.DataFrame:
        wanted = {(task, split) for task in self.results.tasks for split in self.shown_splits(task)}
        return table.loc[[key in wanted for key in zip(table["task"], table["split"], strict=True)]]

    def metric(self, task: str) -> str:
        """What a task's groups are mainly judged by: accuracy, or in regression the loss."""
        return "acc" if self.rows.loc[self.rows["task"] == task, "acc"].notna().any() else "loss"

    @cached_property
    def means(self) -> pd.DataFrame:
        """A row for each task, split, group and method. `examples` is the least of any seed."""
        table = _over_seeds(self.rows, ["task", "split", "group"], list(METRICS))
        is_small = (table[EXAMPLES] < FEWEST_TO_MEASURE) & (table["split"] != TRAIN)
        return table.assign(note=np.where(is_small, "too small to measure", ""))

    @cached_property
    def worst(self) -> pd.DataFrame:
        """A row for each trial and split, with each metric over all its examples, and in its worst group."""
        keys, rows = [*_TRIAL, "split"], self.rows
        totals = rows.assign(**{name: rows[name] * rows[EXAMPLES] for name in METRICS}).groupby(keys, sort=False)
        table = totals[list(METRICS)].sum(min_count=1).div(totals[EXAMPLES].sum(), axis="index")
        by_trial = rows.groupby(keys, sort=False)
        table[WORST["loss"]], table[WORST["acc"]] = by_trial["loss"].max(), by_trial["acc"].min()
        table.loc[by_trial["loss"].count() < by_trial.size(), ["loss", WORST["loss"]]] = np.nan  # one is not finite
        return table.assign(**{EXAMPLES: totals[EXAMPLES].sum()}).reset_index()

    @cached_property
    def worst_means(self) -> pd.DataFrame:
        metrics = [name for metric in METRICS for name in (metric, WORST[metric])]
        return _over_seeds(self.worst, ["task", "split"], metrics).drop(columns=EXAMPLES)


def column(metric: str, split: str | None = None) -> MetricColumn:
    """A metric within groups, which means the same for two trials only if their groups are the same."""
    found = REGISTRY[metric]
    return MetricColumn(replace(found, inputs=(*found.inputs, GROUPS)), split)


def _over_seeds(rows: pd.DataFrame, keys: list[str], metrics: list[str]) -> pd.DataFrame:
    """The methods of each label stand together, and the labels keep their order."""
    places = [rows.groupby(keys[: depth + 1], sort=False).ngroup() for depth in range(len(keys))]
    by_method = rows.iloc[np.lexsort(places[::-1])].groupby([*keys, "method"], sort=False)
    spread = {f"{name}_{part}": by_method[name].agg(part) for name in metrics for part in ("mean", "std")}
    return pd.DataFrame({"n": by_method.size(), EXAMPLES: by_method[EXAMPLES].min()} | spread).reset_index()


def table(plan: Plan, measured: Iterable[tuple[Trial, GroupValues]]) -> pd.DataFrame:
    """A split has no row for a group that it lacks. A seed's folds are pooled."""
    rows, is_divided = [], []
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
                    is_divided.append(trial.specification.data.is_divided(split))
    found = pd.DataFrame(rows, columns=COLUMNS).astype({EXAMPLES: int} | dict.fromkeys(METRICS, float))
    return _pooled(found, pd.Series(is_divided)) if any(is_divided) or found.duplicated(COLUMNS[:5]).any() else found


def _pooled(rows: pd.DataFrame, is_divided: "pd.Series[bool]") -> pd.DataFrame:
    """Where the folds do not divide a split, a group's size is its mean size."""
    weighted = rows.assign(**{name: rows[name] * rows[EXAMPLES] for name in METRICS}, divided=is_divided)
    by_seed = weighted.groupby(COLUMNS[:5], sort=False)
    sizes, metrics = by_seed[EXAMPLES].sum(), by_seed[list(METRICS)]
    means = metrics.sum().div(sizes, axis="index").where(metrics.count().eq(by_seed.size(), axis="index"))
    sizes = sizes.where(by_seed["divided"].any(), by_seed[EXAMPLES].mean().round()).astype(int)
    return means.assign(**{EXAMPLES: sizes}).reset_index()[COLUMNS]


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
