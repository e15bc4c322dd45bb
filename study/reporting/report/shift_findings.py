"""What the paired tests say of the groups and of the further splits, in sentences."""

import shlex
from collections.abc import Iterator, Sequence

import pandas as pd

from study.core.columns import MetricColumn
from study.core.splits import TEST
from study.reporting import formats
from study.reporting.report import by_split, findings, names
from study.reporting.report.by_group import WORST, ByGroup, column
from study.reporting.report.results import Results

_MOST_NAMED = 6


def of_groups(by_group: ByGroup, task: str) -> Iterator[tuple[str, str]]:
    """For each shown split, a heading and sentences on its worst group, and the same on its single groups."""
    results = by_group.results
    for split in by_group.shown_splits(task):
        tests, metric = by_group.comparison, by_group.metric(task)
        tests = tests[(tests["task"] == task) & (tests["split"] == split)]
        if len(worst := tests[tests["metric"] == WORST[metric]]):
            shown = column(WORST[metric], split)
            yield names.metric(shown), " ".join(findings.sentences(results, shown, worst))
        if len(each := tests[tests["metric"] == metric]):
            labelled = each.assign(label=[f"“{formats.printable(group)}”" for group in each["group"]])
            yield f"{names.metric(column(metric, split))} by group", " ".join(_by_method(results, labelled, "group"))


def of_splits(results: Results, task: str) -> Iterator[tuple[str, str]]:
    """For each metric its name, and what the tests on the further test splits show."""
    for metric in by_split.metrics(results, task):
        tests = by_split.tests(results, task, metric)
        if len(tests := tests[tests["split"] != TEST]):
            sentences = _by_method(results, tests.assign(label=tests["split"]), "split")
            yield names.metric(MetricColumn(metric)), " ".join(sentences)


def missing_groups(by_group: ByGroup, task: str, study: Sequence[str]) -> str | None:
    """`study` is the arguments that name the study to a command."""
    if task not in by_group.lacking:
        return None
    results = by_group.results
    trust = ["--trust-code"] if any(trial.specification.plugins for trial in results.trials.values()) else []
    command = shlex.join(["study", "report", *study, "--retrain", *trust])
    return (
        f"No results by group for {names.listed([results.titles[method] for method in by_group.lacking[task]])}: the "
        "groups were added after training, or are too many to store for the selected epoch. To measure them on the "
        f"weights, training again where those are not stored: {command}"
    )


def _by_method(results: Results, tests: pd.DataFrame, noun: str) -> Iterator[str]:
    for (task, method), rows in tests.groupby(["task", "method"], sort=False):
        if parts := [
            f"{verdict} on {_some(list(found), len(rows), noun)}"
            for verdict in ("better", "worse")
            if len(found := rows.loc[rows["verdict"] == verdict, "label"])
        ]:
            first = parts[0].replace(" on ", " than plain ERM on ", 1)
            missed = ", but its threshold missed" if (task, method) in results.unreached_thresholds else ""
            yield f"{results.titles[str(method)]} is {', and '.join([first, *parts[1:]])}{missed}."
    counts = tests["verdict"].value_counts()
    endings = {
        "better setting": "the winning setting is better than plain ERM's, which may be the luck of the draws",
        "worse setting": "the winning setting is worse than plain ERM's, which may be the luck of the draws",
        "unclear": "the seeds cannot tell the method from plain ERM",
        "same": "the method equals plain ERM on every seed",
        "incomparable": "there is no test, as the two sides have different losses or groups",
    }
    for verdict, ending in endings.items():
        if count := counts.get(verdict, 0):
            share = "every comparison" if count == len(tests) else f"{count} of {len(tests)} comparisons"
            yield f"In {share} {ending}."


def _some(labels: list[str], total: int, noun: str) -> str:
    if len(labels) == total > 1:
        return f"every {noun}"
    return names.listed(labels) if len(labels) <= _MOST_NAMED else f"{len(labels)} of {total} {noun}s"
