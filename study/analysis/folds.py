"""Makes one result of the trials that a seed has for its folds.

Under `folds`, a test metric is pooled: it is computed once, on all the folds' test rows together. Under
`validate_on: domains`, the other folds only score a setting for fold 0.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from study.core.columns import FLAGS, FOLD, MetricColumn
from study.core.plan import Plan, Trial
from study.core.splits import TEST, VAL

SEED = ["task", "method", "seed"]
Models = Sequence[tuple[Trial, int]]  # a seed's selected trial for each fold, with its epoch
# By column, its pooled value. A column is left out if the results on each example are not at hand.
Pool = Callable[[Models, Sequence[MetricColumn]], Mapping[str, float]]
_MEANS = ("loss", "acc", "mae")  # over examples, so the folds' own values are enough to pool them


def of_rows(rows: pd.DataFrame, plan: Plan) -> "pd.Series[int]":
    """The fold of each row of a table of trials."""
    return rows[FOLD] if plan.has_folds else pd.Series(0, rows.index)


def scored_on_domains(plan: Plan, rows: pd.DataFrame) -> pd.DataFrame:
    """Without the trials that only select. The mean of their test results becomes their setting's validation result."""
    held_out = defaultdict(list)
    for trial in (trial for trial in plan.trials if trial.only_selects):
        held_out[trial.setting, trial.seed].append(trial.id)
    if not held_out:
        return rows
    columns = {name: f"{TEST}_{c.metric.name}" for name, c in plan.goal.columns.items() if c.split == VAL}
    places = {trial_id: place for place, own in enumerate(held_out.values()) for trial_id in own}
    scores = rows.set_index("trial_id")[list(columns.values())].reindex(list(places))
    by_place = scores.groupby(list(places.values()))
    means = by_place.mean().where(by_place.count().eq(by_place.size(), axis="index"))  # a part would be biased
    scored = {t.id: places[held_out[t.setting, t.seed][0]] for t in plan.trials if (t.setting, t.seed) in held_out}
    rows = rows[~rows["trial_id"].isin(places)].copy()
    own = rows["trial_id"].isin(scored)
    rows.loc[own, list(columns)] = means.loc[rows.loc[own, "trial_id"].map(scored)].to_numpy()
    return rows


def whole_seeds(plan: Plan, choices: pd.DataFrame) -> pd.DataFrame:
    """Without the seeds that lack a fold. The folds that diverge are often the hardest."""
    if not plan.has_folds:
        return choices
    counts: dict[tuple[str, str], int] = defaultdict(int)
    for trial in plan.trials:
        method = trial.setting.task, trial.setting.method
        counts[method] = max(counts[method], trial.tested_fold + 1)
    wanted = [counts[task, method] for task, method in choices[SEED[:2]].to_numpy()]
    return choices[choices.groupby(SEED)[FOLD].transform("size") == wanted].reset_index(drop=True)


def models(trials: Mapping[str, Trial], choices: pd.DataFrame) -> dict[str, Models]:
    """By the id of the first of them, which is the `trial_id` of their row in `by_seed`."""
    found = defaultdict(list)
    for *seed, trial_id, epoch in choices[[*SEED, "trial_id", "epoch"]].itertuples(index=False):
        found[tuple(seed)].append((trials[trial_id], int(epoch)))
    return {own[0][0].id: own for own in found.values()}


def by_seed(
    plan: Plan, choices: pd.DataFrame, pool: Pool | None
) -> tuple[pd.DataFrame, dict[tuple[str, str], set[str]]]:
    """A row for each task, method and seed, and by task and method the columns that could not be pooled.

    A column that is not pooled, such as the norm, is the mean over the folds.
    """
    if not plan.has_folds:
        return choices, {}
    found = choices.drop_duplicates(SEED).drop(columns=FOLD).set_index("trial_id")
    lacking: dict[tuple[str, str], set[str]] = defaultdict(set)
    columns, numbers = plan.goal.columns, choices.set_index("trial_id")
    for first, own in models({trial.id: trial for trial in plan.trials}, choices).items():
        setting, rows = own[0][0].setting, numbers.loc[[trial.id for trial, _ in own]]
        data, values = setting.specification.data, rows[list(columns)].mean(skipna=False)
        divided = [
            c for c in columns.values() if data.is_divided(str(c.split)) and c.metric.applies_to(data.regression)
        ]
        pooled = [column for column in divided if column.metric.key not in _MEANS]
        for column in (column for column in divided if column not in pooled):
            sizes = [plan.sizes[trial.specification.data.key][str(column.split)].rows for trial, _ in own]
            values[column.name] = np.average(rows[column.name], weights=sizes)
        known = pool(own, pooled) if pool and pooled else {}
        for column in pooled:
            values[column.name] = known.get(column.name, math.nan)
        lacking[setting.task, setting.method] |= {column.name for column in pooled} - known.keys()
        found.loc[first, list(columns)] = values
        found.loc[first, list(FLAGS)] = rows[list(FLAGS)].any()
    return found.reset_index(), {method: names for method, names in lacking.items() if names}


def each(plan: Plan, choices: pd.DataFrame, columns: Sequence[MetricColumn]) -> pd.DataFrame:
    """A row for each task, method and fold, with the mean and deviation over seeds. Tasks without folds have none."""
    tasks = {setting.task for setting in plan.settings if setting.specification.data.has_folds}
    rows = choices.assign(**{FOLD: of_rows(choices, plan)})[choices["task"].isin(tasks)]
    groups = rows.groupby([*SEED[:2], FOLD], sort=False)
    spread = {f"{c.name}_{part}": groups[c.name].agg(part) for c in columns for part in ("mean", "std")}
    return pd.DataFrame({"n": groups.size()} | spread).reset_index()
