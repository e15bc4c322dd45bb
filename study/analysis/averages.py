"""Means and sample deviations over seeds: of curves, and of every setting in the grids."""

from collections.abc import Sequence

import pandas as pd

from study.analysis import selection, tables
from study.core.plan import Plan

_COUNTED = ("diverged", "failed")


def curve(history: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The `mean` and `std` of some trials at the epochs that all of them have, so a missing seed makes no jump."""
    by_trial = history.pivot(index="epoch", columns="trial_id", values=metric).dropna()
    return pd.DataFrame({"mean": by_trial.mean(axis="columns"), "std": by_trial.std(axis="columns")})


def settings(plan: Plan, outcomes: tables.Outcomes, metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each of the plan's settings, in its order, at the epoch that the plan's rule looks at.

    `n` counts the complete seeds, which each metric's `_mean` and `_std` cover. `diverged` and `failed` count others.
    """
    positions = tables.grid(plan)["position"]
    scored = selection.candidates(plan, outcomes, plan.rule)
    groups = scored.groupby(scored["trial_id"].map(positions))
    table = pd.DataFrame([(s.task, s.method) for s in plan.settings], columns=["task", "method"])
    table["n"] = groups.size().reindex(table.index, fill_value=0)
    statuses = pd.Series({trial.id: outcomes[trial.id].status for trial in plan.trials})
    for status in _COUNTED:
        table[status] = (statuses == status).groupby(positions).sum()
    for metric in metrics:
        table[f"{metric}_mean"], table[f"{metric}_std"] = groups[metric].mean(), groups[metric].std()
    return table
