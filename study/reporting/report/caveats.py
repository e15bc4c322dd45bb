"""What a reader must know before trusting a number. The page, the LaTeX tables and the figures all carry these."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from study.analysis import epochs, headline, loss_definitions, searches, verdicts
from study.core.columns import MetricColumn
from study.core.plan import Replicate
from study.core.records import Outcome
from study.core.splits import TEST
from study.reporting import formats
from study.reporting.report import names
from study.reporting.report.results import Results

ORACLE = "Selected on test, so the test results are too good for new data, and no verdict is given."
_BAD_ENDS = ("diverged", "failed")


def of_results(results: Results) -> list[str]:
    """For the summary: all of them."""
    plan = results.plan
    notes = [epochs.gaps(plan, results.outcomes, plan.rule), loss_definitions.selected_among(plan, plan.rule)]
    others = (line for each in notes for line in _lines(results, each))
    return [
        *remarks(results),
        *lost(results),
        *thresholds(results),
        *test_losses(results),
        *others,
        *tuning(results),
        *unconfirmed(results),
    ]


def lost(results: Results) -> list[str]:
    """Why a method has no result on some seeds or on any: all its trials there diverged or failed."""
    methods: dict[tuple[str, str], dict[Replicate, list[Outcome]]] = {}
    for trial in results.trials.values():
        own = methods.setdefault((trial.setting.task, trial.setting.method), {})
        own.setdefault(trial.replicate, []).append(results.outcomes[trial.id])
    notes = {}
    for method, replicates in methods.items():
        if gone := {at: own for at, own in replicates.items() if all(one.status in _BAD_ENDS for one in own)}:
            how = _how_they_ended([outcome for each in gone.values() for outcome in each])
            lost, seeds = (len({at.seed for at in each}) for each in (gone, replicates))
            some = f"no result on {lost} of {seeds} seeds, which its means leave out: there {how}"
            notes[method] = f"no result: {how}" if lost == seeds else some
    return _grouped(results, notes)


def _how_they_ended(outcomes: Sequence[Outcome]) -> str:
    ends = " or ".join(end for end in _BAD_ENDS if any(outcome.status == end for outcome in outcomes))
    (cause, count), *_ = Counter(names.cause(outcome.cause or "") for outcome in outcomes).most_common(1)
    trials = f"all {len(outcomes):,} trials" if len(outcomes) > 1 else "its one trial"
    return f"{trials} {ends} ({'' if count == len(outcomes) else f'in {count} of them, '}{cause})"


def tuning(results: Results) -> list[str]:
    """Whether some methods have been tuned less than others."""
    budgets = formats.printable(searches.unequal_budgets(results.whole_plan, lambda m: results.titles.get(m, m)))
    return [*filter(None, [budgets]), *_grouped(results, searches.unfinished(results.whole_plan, results.outcomes))]


def of_tests(results: Results, tests: pd.DataFrame) -> list[str]:
    """For a table of verdicts."""
    own = (_by_seed(results, task) for task in results.tasks)
    overlap = (
        "The seeds' test sets may share examples, as repeated splits of one table do. So the tests allow for the seeds "
        "alone, their intervals are too narrow for new examples, and their verdicts say “on this test set”."
    )
    limits = [*seeds_alone(tests), *[overlap] * any(verdicts.OVERLAP in note for note in tests["note"])]
    return [*limits, *thresholds(results), *tuning(results), *unconfirmed(results), *itertools.chain(*own)]


def seeds_alone(tests: pd.DataFrame) -> list[str]:
    text = (
        "Some tests allow for the seeds alone, as the results on each example are not at hand. Their intervals are too "
        "narrow for new examples, and their verdicts say “on this test set”."
    )
    return [text] if any(verdicts.SEEDS_ALONE in note for note in tests["note"]) else []


def _by_seed(results: Results, task: str) -> list[str]:
    tested = (method for method, rows in results.chosen(task).items() if len(results.testable(rows)))
    partial = {(task, method): None for method in tested if method not in results.with_every_seed(task)}
    return _grouped(results, dict.fromkeys(partial, "some seeds have no result, so no verdict is in its favour"))


def remarks(results: Results) -> list[str]:
    """What the reader of the data found doubtful."""
    found = ((s.task, remark) for s in results.plan.settings for remark in s.specification.data.remarks)
    return [formats.printable(f"{of_task(results, task)}{remark}") for task, remark in dict.fromkeys(found)]


def unconfirmed(results: Results) -> list[str]:
    stale = results.choices.drop(results.testable(results.choices).index)
    note = "not confirmed, so the numbers are from the search's seeds and are not tested"
    return _grouped(results, dict.fromkeys(zip(stale["task"], stale["method"], strict=True), note))


def undefined(results: Results) -> list[str]:
    """Why cells are empty. What holds for several methods is said once."""
    methods: dict[tuple[str, str], list[str]] = {}
    own = results.choices[results.choices["method"] != results.reference]
    for (task, method), note in headline.undefined(results.whole_plan, results.plan.rule, own).items():
        methods.setdefault((task, note), []).append(results.titles[method])
    lines = []
    for (task, note), titles in methods.items():
        is_general = len(titles) == own.loc[own["task"] == task, "method"].nunique()
        lines.append(f"{of_task(results, task)}{'' if is_general else ', '.join(titles) + ': '}{note}.")
    return lines


def thresholds(results: Results) -> list[str]:
    return _lines(results, results.unreached_thresholds)


def test_losses(results: Results) -> list[str]:
    return [
        f"{of_task(results, task)}The rows have different losses. Test losses and their risks cannot be compared "
        "between them."
        for task in results.tasks
        if len(results.selected_losses(task, TEST)) > 1
    ]


def groups(results: Results, only: str | None = None) -> list[str]:
    return [
        f"{of_task(results, task)}The methods have different groups, whose results cannot be compared."
        for task in results.tasks
        if only in (None, task) and results.has_different_groups(task, TEST)
    ]


def on_figure(results: Results, trial_ids: Iterable[str], columns: Iterable[MetricColumn]) -> str:
    """Says which loss each method has, if one of these columns is in different losses for these trials."""
    trials = [results.trials[trial_id] for trial_id in trial_ids]
    for column in filter(loss_definitions.depends_on_loss, columns):
        names = results.loss_names(str(column.split))
        methods: dict[str, dict[str, None]] = {}
        for trial in trials:
            methods.setdefault(names[trial.id], {})[results.titles[trial.setting.method]] = None
        if len(methods) > 1:
            each = "; ".join(f"{name} ({', '.join(titles)})" for name, titles in methods.items())
            return formats.printable(f"Different losses share an axis, and cannot be compared: {each}.")
    return ""


def _lines(results: Results, notes: dict[tuple[str, str], str]) -> list[str]:
    return [
        formats.printable(f"{of_task(results, task)}{results.titles[method]}: {note}.")
        for (task, method), note in notes.items()
    ]


def _grouped(results: Results, notes: dict[tuple[str, str], str]) -> list[str]:
    """As `_lines`, with one line for the methods that have the same note."""
    titles: dict[tuple[str, str], list[str]] = {}
    for (task, method), note in notes.items():
        titles.setdefault((task, note), []).append(results.titles[method])
    return [formats.printable(f"{of_task(results, t)}{', '.join(each)}: {note}.") for (t, note), each in titles.items()]


def of_task(results: Results, task: str) -> str:
    return f"{formats.printable(task)}: " if len(results.tasks) > 1 else ""
