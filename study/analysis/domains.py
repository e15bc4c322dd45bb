"""The table of a study with `leave_out`, as DomainBed has it: a column for each domain, their mean and their worst."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from study.analysis import across_tasks
from study.analysis.results import Results
from study.core.columns import MetricColumn

MEAN, WORST = "mean", "worst"
_LABELS = ["data", "metric", "method"]


@dataclass(frozen=True, kw_only=True)
class ByDomain:
    """One column on one data set. `means` and `spreads` are over seeds, with a row for each method.

    Their columns are the domains, `MEAN` and `WORST`. The last two are empty if the domains' units differ, and for a
    method that lacks a seed in any domain.
    """

    data: str  # the task's name in the study file, if it has several
    column: MetricColumn
    means: pd.DataFrame
    spreads: pd.DataFrame


def by_domain(results: Results) -> Iterator[ByDomain]:
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for setting in results.plan.settings:
        if (domain := setting.specification.data.domain) and setting.task.endswith(domain):
            heading = f"domain {domain}" if domain in (*_LABELS, MEAN, WORST) else domain
            families[setting.task.removesuffix(domain).removesuffix("-")][setting.task] = heading
    for data, headings in families.items():
        for column in across_tasks.columns(results):
            if len(headings) > 1 and (found := _of(results, data, headings, column)):
                yield found


def table(results: Results) -> pd.DataFrame:
    """The means, and the deviation of their mean. It has the column `data` only if a study has several."""
    parts = [
        each.means.assign(mean_std=each.spreads[MEAN], data=each.data, metric=each.column.name).reset_index()
        for each in by_domain(results)
    ]
    found, last = pd.concat(parts or [pd.DataFrame(columns=_LABELS)], ignore_index=True), [MEAN, "mean_std", WORST]
    labels = _LABELS if any(found["data"]) else _LABELS[1:]
    return found.reindex(columns=[*labels, *(name for name in found if name not in (*_LABELS, *last)), *last])


def _of(results: Results, data: str, headings: dict[str, str], column: MetricColumn) -> ByDomain | None:
    rows, tasks = results.testable(results.choices), list(headings)
    rows = rows[rows["task"].isin(tasks)].dropna(subset=column.name)
    if rows.empty:
        return None
    values = rows.pivot(index=["method", "seed"], columns="task", values=column.name).reindex(columns=tasks)
    whole = across_tasks.means(results, column).reindex(tasks).notna().all()
    whole &= across_tasks.has_one_unit(results, tasks, column)
    values = values.rename(columns=headings).assign(**{MEAN: values.mean(axis="columns")}).rename_axis(columns=None)
    means, spreads = (values.groupby("method").agg(part).reindex(whole.index) for part in ("mean", "std"))
    gains = means[list(headings.values())] * (1 if column.metric.higher_is_better else -1)
    worst = gains.fillna(0).idxmin(axis="columns")
    for each in (means, spreads):
        each[WORST] = pd.Series({method: each.at[method, domain] for method, domain in worst.items()})
        each.loc[~whole, [MEAN, WORST]] = float("nan")
        each.index.name = "method"
    return ByDomain(data=data, column=column, means=means, spreads=spreads)
