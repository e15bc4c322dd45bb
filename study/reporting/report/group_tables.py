"""The tables by group. Their CSV files have every split, and the page and LaTeX the test splits that are no copies."""

import pandas as pd

from study.analysis import by_group
from study.analysis.by_group import WORST, column
from study.core.by_group import EXAMPLES
from study.core.splits import GROUPS
from study.reporting import formats
from study.reporting.report import caveats, columns, names
from study.reporting.report.results import Results
from study.reporting.report.table import Column, Table, section, words

_SPREAD = f"Mean ± sample standard deviation over seeds. {columns.BOLD}"


def worst_group(results: Results) -> Table | None:
    if results.by_group.rows.empty:
        return None
    shown = results.by_group.shown(results.by_group.worst_means)
    metrics = [name for pair in WORST.items() for name in pair]
    return Table(
        name="worst_group",
        caption=f"The selected models on all the examples, and on each model's own worst group. {_SPREAD}",
        data=results.by_group.worst_means,
        columns=[
            *columns.tasks(results, shown),
            *columns.splits(shown),
            columns.methods(results, shown),
            columns.seeds(shown),
            *_estimates(results, shown, metrics, ["split"]),
        ],
        groups=list(zip(shown["task"], shown["split"], strict=True)),
        warnings=_warnings(results),
        footnotes=_footnotes(results),
    )


def each_group(results: Results) -> Table | None:
    if results.by_group.rows.empty:
        return None
    shown = results.by_group.shown(results.by_group.means)
    keys = list(zip(shown["task"], shown["split"], shown["group"], strict=True))
    sizes = shown.groupby(["task", "split", "group"])[EXAMPLES].transform("min")
    return Table(
        name="groups",
        caption=f"The selected models on each group. {_SPREAD} If a group's size varies, the smallest is shown.",
        data=results.by_group.means,
        columns=[
            *columns.tasks(results, shown),
            *columns.splits(shown),
            section(
                [f"{names.group(group)} ({size:,} examples)" for group, size in zip(shown["group"], sizes, strict=True)]
            ),
            columns.methods(results, shown),
            columns.seeds(shown),
            *_estimates(results, shown, list(WORST), ["split", "group"]),
            *([words("Note", list(shown["note"]))] if any(shown["note"]) else []),
        ],
        groups=keys,
        warnings=_warnings(results),
        footnotes=_footnotes(results),
    )


def comparison(results: Results) -> Table | None:
    if results.by_group.rows.empty or (data := results.tests.by_group).empty:
        return None
    metrics = [column(metric, split) for metric, split in zip(data["metric"], data["split"], strict=True)]
    keys = list(zip(data["task"], data["split"], data["group"], data["metric"], strict=True))
    return Table(
        name="group_comparison",
        caption=(
            f"Each method minus {results.baseline} in each group, paired by seed. The 95% interval and p allow for new "
            "seeds and new test examples. Holm's correction treats these and the task's other tests as one set."
        ),
        data=data.drop(columns="claim"),
        columns=[
            *columns.tasks(results, data),
            columns.metrics(metrics),
            section([names.group(group) for group in data["group"]]),
            *columns.tests(results, data, metrics, keys),
        ],
        groups=keys,
        warnings=caveats.of_tests(results, data),
        in_paper=caveats.of_tests(results, data, in_paper=True),
        footnotes=_footnotes(results),
    )


def _estimates(results: Results, shown: pd.DataFrame, metrics: list[str], keys: list[str]) -> list[Column]:
    found = []
    for metric in map(column, metrics):
        ranked = columns.rankable(results, metric, shown)
        found += columns.estimates(shown, metric, names.heading(metric), ranked, keys)
    return found


def _warnings(results: Results) -> list[str]:
    return [*caveats.test_losses(results), *caveats.groups(results)]


def _footnotes(results: Results) -> list[str]:
    return [*filter(None, [too_small(results)])]


def too_small(results: Results) -> str:
    """On the shown splits, and on the validation split if its groups select."""
    rows, rule = results.by_group.rows, results.selected_on
    selects = (rows["split"] == rule.split) & (GROUPS in rule.metric.inputs)
    rows = rows[selects | rows.index.isin(results.by_group.shown(rows).index)]
    return formats.printable(by_group.too_small(rows.assign(group=rows["group"].map(names.group))))
