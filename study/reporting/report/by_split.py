"""The report's numbers on further splits, and their table."""

import pandas as pd

from study.core.columns import MetricColumn
from study.core.metrics import Metric
from study.core.splits import TEST, role
from study.reporting.report import caveats, columns, names
from study.reporting.report.results import Results
from study.reporting.report.table import Table


def metrics(results: Results, task: str) -> list[Metric]:
    """Those that a task has numbers for on a further test split. The one that is selected on comes first."""
    further = [column for column in results.columns.values() if column.role == TEST and column.split != TEST]
    found = {column.metric.name: column.metric for column in results.measured(task, further)}
    return sorted(found.values(), key=lambda metric: metric != results.selected_on.metric)


def further_tests(results: Results, task: str) -> list[str]:
    return [split for split in results.further_splits(task) if role(split) == TEST]


def most_severe(results: Results, task: str) -> list[str]:
    """The further test splits, but of each corruption only its most severe copy."""
    copies, latest = results.corruptions(task), {}
    for split in sorted(further_tests(results, task), key=lambda each: copies.get(each, ("", 0))[1] or 0):
        latest[copies[split][0] if split in copies else split] = split
    return list(latest.values())


def means(results: Results, task: str) -> pd.DataFrame:
    """A row for each method on `test` and on each further split, with the `_mean` and `_std` of every metric."""
    rows, copies = [], results.corruptions(task)
    for split in [TEST, *further] if (further := results.further_splits(task)) else []:
        corruption, severity = copies.get(split, (None, None))
        of_split = {name: column.metric.name for name, column in results.columns.items() if column.split == split}
        for method, chosen in results.chosen(task).items():
            labels = {"task": task, "split": split, "corruption": corruption, "severity": severity, "method": method}
            parts = ((name, metric, part) for name, metric in of_split.items() for part in ("mean", "std"))
            spread = {f"{metric}_{part}": chosen[name].agg(part) for name, metric, part in parts}
            rows.append(labels | {"n": len(chosen)} | spread)
    return pd.DataFrame(rows)


def tests(results: Results, task: str, metric: Metric) -> pd.DataFrame:
    """A metric's rows of the verdicts, with their `split`."""
    splits = {MetricColumn(metric, split).name: split for split in (TEST, *further_tests(results, task))}
    rows = results.tests.main
    rows = rows[(rows["task"] == task) & rows["metric"].isin(splits)]
    return rows.assign(split=rows["metric"].map(splits))


def table(results: Results) -> Table | None:
    if not (parts := [rows for task in results.tasks if len(rows := means(results, task))]):
        return None
    data = pd.concat(parts, ignore_index=True)
    shown = [*columns.tasks(results, data), *columns.splits(data), columns.methods(results, data), columns.seeds(data)]
    on_test = [column for column in results.columns.values() if column.split == TEST]
    for column in (MetricColumn(each.metric) for each in on_test):
        shown += columns.estimates(
            data, column, names.heading(column), columns.rankable(results, column, data), ["split"]
        )
    return Table(
        name="splits",
        caption=(
            "The selected models on the test split and on each further one. Mean ± sample standard deviation over "
            f"seeds. {columns.BOLD}"
        ),
        data=data,
        columns=shown,
        groups=list(zip(data["task"], data["split"], strict=True)),
        warnings=caveats.test_losses(results),
    )
