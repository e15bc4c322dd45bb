"""Each method over all of a study's tasks, after Demšar, Statistical Comparisons of Classifiers (JMLR 2006).

Tasks that share their test rows count as one piece of evidence: their ranks and differences are averaged first.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy

from study.analysis import crossed, headline, loss_definitions, searches, verdicts
from study.analysis.results import Results
from study.analysis.selection import ON_TEST, ROUNDING
from study.core.columns import MetricColumn
from study.core.specification import Specification
from study.core.splits import TEST

FEWEST_TASKS = 6  # with fewer, even a win on every task has a p above 0.05
TOO_FEW = "too few tasks"
_COUNTS = ["tasks", "independent", "mean_rank", "wins", "ties", "losses"]
_NUMBERS = ["difference", "lower", "upper", "p", "p_holm"]


@dataclass(frozen=True, kw_only=True)
class Scores:
    """One column. `means` has a row for each task and a column for each method, and NaN where a method lacks a seed."""

    column: MetricColumn
    means: pd.DataFrame
    sources: "pd.Series[int]"  # by task, a number that is equal for those that share test rows

    @property
    def gains(self) -> pd.DataFrame:
        """Higher is better."""
        return self.means if self.column.metric.higher_is_better else -self.means

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """A row for each independent task. 1 is the best, and a method without a result comes last."""
        ranks = self.gains.round(11).rank(axis="columns", ascending=False, na_option="bottom")
        return ranks.groupby(self.sources).mean()

    def friedman(self) -> float:
        """The p of Friedman's test that all methods rank alike."""
        tasks, methods = (ranks := self.ranks - (self.ranks.shape[1] + 1) / 2).shape
        spread = float(np.square(ranks.to_numpy()).sum())
        between = tasks**2 * (methods - 1) * float(np.square(ranks.mean()).sum())
        return float(scipy.special.chdtrc(methods - 1, between / spread)) if spread else 1.0

    def critical_difference(self) -> float:
        """By Nemenyi's test, two methods differ if their mean ranks are further apart than this."""
        tasks, methods = self.ranks.shape
        quantile = scipy.stats.studentized_range.ppf(1 - crossed.ALPHA, methods, math.inf)
        return float(quantile * math.sqrt(methods * (methods + 1) / (12 * tasks)))


def columns(results: Results) -> list[MetricColumn]:
    """The headline's test columns. The counterpart of the selected metric comes first."""
    found = [*headline.counterparts(results.plan, results.plan.rule), *results.headline]
    return list({column.name: column for column in found if column.role == TEST}.values())


def means(results: Results, column: MetricColumn) -> pd.DataFrame:
    """As `Scores.means`, without the tasks that lack the column, or in which it differs in meaning between methods."""
    rows, found = results.testable(results.choices), {}
    seeds = len(results.fresh_seeds or {trial.seed for trial in results.plan.trials})
    for task in results.tasks:
        is_mixed = (
            loss_definitions.depends_on_loss(column) and len(results.selected_losses(task, str(column.split))) > 1
        )
        values = rows[rows["task"] == task].groupby("method")[column.name]
        if values.count().any() and not is_mixed:
            found[task] = values.mean().where(values.count() == seeds)
    return pd.DataFrame(found).T.reindex(columns=results.selection.summary["method"].unique()).astype(float)


def scores(results: Results) -> list[Scores]:
    """For each column that two tasks or more have."""
    sources, found = _sources(results), ((column, means(results, column)) for column in columns(results))
    return [Scores(column=column, means=own, sources=sources[own.index]) for column, own in found if len(own) > 1]


def table(results: Results) -> pd.DataFrame:
    """A row for each column and method."""
    every, budgets = scores(results), searches.budgets(results.whole_plan)
    rows = [row for each in every for row in _rows(results, each)]
    found = pd.DataFrame(rows, columns=["metric", "method", *_COUNTS, *_NUMBERS, "verdict", "note", "lead"])
    found = found.astype(dict.fromkeys(_NUMBERS, float) | dict.fromkeys(["wins", "ties", "losses"], "Int64"))
    is_primary = found["metric"] == columns(results)[0].name
    found["p_holm"] = verdicts.holm(found["p"], is_primary.factorize()[0])
    for at in found.index[(found["p_holm"] < crossed.ALPHA) & (not results.plan.rule.oracle)]:
        method, is_better = str(found.at[at, "method"]), bool(found.at[at, "lead"])
        pairs = [
            (budgets.get((t, method), 1), budgets.get((t, baseline), 1)) for t, baseline in results.baselines.items()
        ]
        had_more = any(ours > theirs if is_better else ours < theirs for ours, theirs in pairs)
        found.at[at, "verdict"] = str(verdicts.Verdict(verdicts.BETTER if is_better else verdicts.WORSE, had_more))
    return found.drop(columns="lead")


def has_one_unit(results: Results, tasks: Sequence[str], column: MetricColumn) -> bool:
    """Whether the tasks' values may be averaged. Errors in metres and in dollars may not, nor two kinds of loss."""
    metric, units = column.metric, set()
    for setting in (setting for setting in results.plan.settings if setting.task in tasks):
        own, data = setting.specification, setting.specification.data
        is_plain = metric.key == "r2" or (not data.regression and metric.own is None)
        unit: list[object] = [None if is_plain else _source(own), None if is_plain else data.parameters.get("label")]
        if loss_definitions.depends_on_loss(column):
            # Standardised labels are in units of each task's own training rows.
            unit += [own.loss, own.options.normalize_labels and data.fingerprint]
        units.add(repr(unit))
    return len(units) == 1


def _rows(results: Results, each: Scores) -> Iterator[dict[str, Any]]:
    column, ranks = each.column, each.ranks
    tasks = [task for task in each.means.index if task in results.baselines]
    theirs = pd.Series([each.means.at[task, results.baselines[task]] for task in tasks], tasks, float)
    is_averaged = has_one_unit(results, tasks, column)
    for method in each.means.columns:
        row = {"metric": column.name, "method": method, "tasks": len(each.means), "independent": len(ranks)}
        row |= {"mean_rank": ranks[method].mean(), "verdict": "", "note": ON_TEST * results.plan.rule.oracle}
        if tasks and method not in results.baselines.values():
            found = against(each.means.loc[tasks, method], theirs, each, is_averaged, results.plan.margins)
            row |= found | {"note": "; ".join(filter(None, [row["note"], *found["note"]]))}
        yield row


def against(
    ours: "pd.Series[float]", theirs: "pd.Series[float]", each: Scores, is_averaged: bool, margins: dict[str, float]
) -> dict[str, Any]:
    """A method's part of its row, from its and the baseline's mean on each task."""
    sign, margin = 1 if each.column.metric.higher_is_better else -1, margins.get(each.column.name, ROUNDING)
    gaps = ours - theirs
    outcomes = (sign * gaps.mask(gaps.abs() <= margin, 0)).map(np.sign).fillna(ours.notna() * 1.0 - theirs.notna())
    found: dict[str, Any] = {
        name: (outcomes == value).sum() for name, value in (("wins", 1), ("ties", 0), ("losses", -1))
    }
    found |= {"verdict": verdicts.UNCLEAR, "note": []}
    if lacking := int(gaps.isna().sum()):
        note = f"on {lacking} of {len(gaps)} tasks the method or the baseline lacks a seed, and that side ranks last"
        return found | {"note": [note]}
    independent = (gaps if is_averaged else sign * outcomes).groupby(each.sources).mean()
    if is_averaged:
        estimate = crossed.estimate(list(independent), None)
        found |= dict(zip(_NUMBERS, (estimate.mean, *estimate.interval()), strict=False))
    else:
        found["note"].append("the tasks' units differ, so only wins and losses count")
    if len(independent) < FEWEST_TASKS:
        found["note"].append(f"a test needs {FEWEST_TASKS} tasks that share no test rows")
        return found | {"verdict": TOO_FEW}
    p, is_higher = signed_rank_test(independent.to_numpy() if is_averaged else np.sign(independent.to_numpy()))
    return found | {"p": p, "lead": is_higher == (sign > 0)}


def signed_rank_test(gaps: Any) -> tuple[float, bool]:
    """Wilcoxon's exact two-sided p, and whether the positive gaps lead. On signs alone it is the sign test.

    SciPy's is exact only without ties, and equal gaps in accuracy are common.
    """
    gaps = gaps[np.abs(gaps) > ROUNDING]
    ranks = (2 * scipy.stats.rankdata(np.abs(gaps).round(11))).astype(int)  # doubled, so that tied ones are whole
    chances = np.ones(1)  # of each sum of the positive gaps' ranks
    for rank in ranks:
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    above, below = ranks[gaps > 0].sum(), ranks[gaps < 0].sum()
    return min(1.0, 2 * float(chances[: min(above, below) + 1].sum())), bool(above > below)


def _source(specification: Specification) -> object:
    data = specification.data
    return data.parameters.get("function", data.path), data.name, data.parameters.get("arguments")


def _sources(results: Results) -> "pd.Series[int]":
    """Two tasks share test rows if they have the same data, but for two of its domains, or the same test labels."""
    first = {trial.setting.task: trial.specification for trial in reversed(results.plan.trials)}
    sizes = {task: results.plan.sizes.get(own.data.key, {}).get(TEST) for task, own in first.items()}
    labels = {task: own.key for task, own in sizes.items() if own and own.key}
    numbers = pd.Series(range(len(results.tasks)), results.tasks)
    for one, other in itertools.combinations(results.tasks, 2):
        ours, theirs = first[one].data, first[other].data
        if _source(first[one]) == _source(first[other]):
            are_domains = ours.parameters.get("leave_out") == theirs.parameters.get("leave_out")
            is_shared = not (are_domains and ours.domain != theirs.domain)
        else:
            is_shared = ours.fingerprint == theirs.fingerprint or (one in labels and labels[one] == labels.get(other))
        if is_shared:
            numbers[numbers == numbers[other]] = numbers[one]
    return numbers
