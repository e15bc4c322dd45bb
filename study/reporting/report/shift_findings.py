"""What the tests say of the groups and of the further splits, in sentences."""

import shlex
from collections.abc import Iterator, Sequence

from study.analysis.by_group import WORST, column
from study.core.columns import MetricColumn
from study.core.splits import TEST
from study.reporting import formats
from study.reporting.report import by_split, names, verdict_words
from study.reporting.report.results import Results


def of_groups(results: Results, task: str) -> Iterator[tuple[str, str]]:
    """For each shown split, a heading and sentences on its worst group, and the same on its single groups."""
    by_group = results.by_group
    for split in by_group.shown_splits(task):
        tests, metric = results.tests.by_group, by_group.metric(task)
        tests = tests[(tests["task"] == task) & (tests["split"] == split)]
        if len(worst := tests[tests["metric"] == WORST[metric]]):
            shown = column(WORST[metric], split)
            yield names.metric(shown), " ".join(verdict_words.sentences(results, shown, worst))
        if len(each := tests[tests["metric"] == metric]):
            labelled = each.assign(label=[f"“{formats.printable(group)}”" for group in each["group"]])
            yield (
                f"{names.metric(column(metric, split))} by group",
                " ".join(verdict_words.by_method(results, labelled, "group")),
            )


def of_splits(results: Results, task: str) -> Iterator[tuple[str, str]]:
    """For each metric its name, and what the tests on the further test splits show."""
    for metric in by_split.metrics(results, task):
        tests = by_split.tests(results, task, metric)
        if len(tests := tests[tests["split"] != TEST]):
            sentences = verdict_words.by_method(results, tests.assign(label=tests["split"]), "split")
            yield names.metric(MetricColumn(metric)), " ".join(sentences)


def missing_groups(results: Results, task: str, study: Sequence[str]) -> str | None:
    """`study` is the arguments that name the study to a command."""
    if task not in (lacking := results.by_group.lacking):
        return None
    trust = ["--trust-code"] if any(trial.specification.plugins for trial in results.trials.values()) else []
    command = shlex.join(["study", "report", *study, "--retrain", *trust])
    return (
        f"No results by group for {names.listed([results.titles[method] for method in lacking[task]])}: the store has "
        f"neither them nor the outputs of the selected epoch. This computes them, and trains again where no weights "
        f"are stored: {command}"
    )
