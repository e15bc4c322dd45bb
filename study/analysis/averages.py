"""Summaries for the report: means over seeds, the Pareto front, and the tails of the losses. None needs torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from study.analysis import selection, tables
from study.core.columns import MetricColumn
from study.core.plan import Plan

_COUNTED = ("diverged", "failed")
TAIL_RISKS = ("mean", "quantile95", "cvar90", "cvar95", "cvar99", "max")


def curve(history: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The `mean` and `std` of some trials at the epochs that all of them have, so a missing seed makes no jump."""
    by_trial = history.pivot(index="epoch", columns="trial_id", values=metric).dropna()
    return pd.DataFrame({"mean": by_trial.mean(axis="columns"), "std": by_trial.std(axis="columns")})


def settings(plan: Plan, outcomes: tables.Outcomes, metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each of the plan's settings, in its order, at the epoch that the plan's rule looks at.

    `n` counts the complete seeds, which each metric's `_mean` and `_std` cover. `diverged` and `failed` count others,
    and so does `stopped` under halving.
    A seed's folds are averaged, because only the selected trials are pooled. Each fold has adaptive settings of its
    own, which `only_in_folds` marks.
    """
    positions = tables.grid(plan)["position"]
    scored = selection.candidates(plan, outcomes, plan.rule)
    groups = scored.groupby(scored["trial_id"].map(positions))
    if plan.has_folds:
        by_seed = scored.groupby([scored["trial_id"].map(positions), "seed"])[list(dict.fromkeys(metrics))]
        groups = by_seed.mean().groupby(level=0)
    table = pd.DataFrame([(s.task, s.method) for s in plan.settings], columns=["task", "method"])
    table["n"] = groups.size().reindex(table.index, fill_value=0)
    statuses = pd.Series({trial.id: outcomes[trial.id].status for trial in plan.trials})
    for status in (*_COUNTED, *["stopped"] * bool(plan.search and plan.search.rungs)):
        table[status] = (statuses == status).groupby(positions).sum()
    for metric in metrics:
        table[f"{metric}_mean"], table[f"{metric}_std"] = groups[metric].mean(), groups[metric].std()
    if plan.has_folds and plan.search and plan.search.adaptive:
        tried = pd.Series({trial.id: trial.tested_fold for trial in plan.trials}).groupby(positions)
        table["only_in_folds"] = tried.agg(lambda own: " ".join(map(str, sorted(set(own)))))
        table.loc[tried.nunique() == tried.nunique().groupby(table["task"]).transform("max"), "only_in_folds"] = ""
    return table


def on_pareto_front(table: pd.DataFrame, columns: Sequence[MetricColumn]) -> "pd.Series[bool]":
    """Whether no other row is at least as good in every metric and better in one. A row with a gap takes no part."""
    signs = [-1 if column.metric.higher_is_better else 1 for column in columns]
    costs = table[[column.name for column in columns]].to_numpy(dtype=float) * signs
    beaten = [np.isnan(row).any() or ((costs <= row).all(1) & (costs < row).any(1)).any() for row in costs]
    return ~pd.Series(beaten, index=table.index, dtype=bool)


def worst_mean(losses: NDArray[Any], shares: ArrayLike) -> NDArray[np.float64]:
    """The mean of the worst share of the losses, or CVaR at 1 − share. The example on the boundary counts in part."""
    sums = np.concatenate([[0.0], np.sort(losses)[::-1].cumsum(dtype=float)])
    counts = np.asarray(shares, dtype=float) * len(losses)
    return np.asarray(np.interp(counts, np.arange(len(sums)), sums) / counts)


def tail_risks(losses: NDArray[Any]) -> "pd.Series[float]":
    """The `RISKS` of one model. A quantile is the least loss that at least that share of the losses do not exceed."""
    quantile = np.quantile(losses, 0.95, method="inverted_cdf")
    values = [losses.mean(dtype=float), quantile, *worst_mean(losses, [0.1, 0.05, 0.01]), losses.max()]
    return pd.Series(values, index=TAIL_RISKS, dtype=float)
