"""What a reader must know before trusting a number. The page, the LaTeX tables and the figures all carry these."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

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


def of_results(results: Results, in_paper: bool = False) -> list[str]:
    """All of them, for the summary. A paper's reader gets the facts, without errors and advice."""
    return [*lost(results, with_cause=not in_paper), *budgets(results), *beyond_checks(results, in_paper)]


def beyond_checks(results: Results, in_paper: bool = False) -> list[str]:
    """Those that the first screen's checks do not cover."""
    plan = results.plan
    gaps = epochs.gaps(plan, results.outcomes, plan.rule)
    return [
        *remarks(results),
        *thresholds(results, in_paper),
        *test_losses(results),
        *merged(results, ((key, "some trials lack some epochs" if in_paper else note) for key, note in gaps.items())),
        *merged(results, loss_definitions.selected_among(plan, plan.rule).items()),
        *unfinished(results, in_paper),
        *unconfirmed(results),
        *undefined(results),
    ]


def lost(results: Results, with_cause: bool = True) -> list[str]:
    """Why a method has no result on some seeds or on any: all its trials there diverged or failed."""
    methods: dict[tuple[str, str], dict[Replicate, list[Outcome]]] = {}
    for trial in results.trials.values():
        own = methods.setdefault((trial.setting.task, trial.setting.method), {})
        own.setdefault(trial.replicate, []).append(results.outcomes[trial.id])
    notes = {}
    for method, replicates in methods.items():
        if gone := {at: own for at, own in replicates.items() if _is_lost(own)}:
            how = _how_they_ended([outcome for each in gone.values() for outcome in each], with_cause)
            lost, seeds = (len({at.seed for at in each}) for each in (gone, replicates))
            some = f"the means leave out {lost} of {seeds} seeds, on which {how}"
            notes[method] = f"no result, because {how}" if lost == seeds else some
    return merged(results, notes.items())


def _is_lost(outcomes: Sequence[Outcome]) -> bool:
    statuses = {outcome.status for outcome in outcomes} - {"stopped"}
    return bool(statuses) and statuses <= set(_BAD_ENDS)


def _how_they_ended(outcomes: Sequence[Outcome], with_cause: bool) -> str:
    """It gives no count: the table has that, with the trials that are still to come."""
    ends = " or ".join(end for end in _BAD_ENDS if any(outcome.status == end for outcome in outcomes))
    bad = [outcome for outcome in outcomes if outcome.status in _BAD_ENDS]
    (cause, count), *_ = Counter(names.cause(outcome.cause or "") for outcome in bad).most_common(1)
    why = f" ({'' if count == len(bad) else 'for example, '}{cause})" * with_cause
    return f"every trial {ends}{why}{' or was stopped by halving' * (len(bad) < len(outcomes))}"


def budgets(results: Results) -> list[str]:
    """Whether some methods have been tuned less than others."""
    text = searches.unequal_budgets(results.whole_plan, lambda method: results.titles.get(method, method))
    return [formats.printable(text)] * bool(text)


def unfinished(results: Results, in_paper: bool = False) -> list[str]:
    notes = searches.unfinished(results.whole_plan, results.outcomes)
    return merged(results, ((key, "the search is unfinished" if in_paper else note) for key, note in notes.items()))


def uses(results: Results) -> list[str]:
    """What some methods' training gets, and plain training does not."""
    rows = results.selection.summary.reindex(columns=["task", "method", "uses"], fill_value="").to_numpy()
    notes = (((task, method), f"training uses extra resources ({given})") for task, method, given in rows if given)
    return merged(results, notes)


def of_tests(results: Results, tests: pd.DataFrame, in_paper: bool = False) -> list[str]:
    """For a table of verdicts."""
    overlap = (
        "The seeds' test sets may share examples, as repeated splits of one table do. So the tests allow for the seeds "
        "alone, their intervals are too narrow for new examples, and their verdicts say “on this test set”."
    )
    limits = [*seeds_alone(tests), *[overlap] * any(verdicts.OVERLAP in note for note in tests["note"])]
    tuning = [*budgets(results), *unfinished(results, in_paper), *unconfirmed(results)]
    return [*limits, *thresholds(results, in_paper), *tuning, *_by_seed(results)]


def seeds_alone(tests: pd.DataFrame) -> list[str]:
    text = (
        "Some tests cover only the variation between seeds, because the results on each example are not available. "
        "Their intervals are too narrow for new examples, and their verdicts say “on this test set”."
    )
    return [text] if any(verdicts.SEEDS_ALONE in note for note in tests["note"]) else []


def _by_seed(results: Results) -> list[str]:
    tested = ((t, m) for t in results.tasks for m, rows in results.chosen(t).items() if len(results.testable(rows)))
    partial = ((task, method) for task, method in tested if method not in results.with_every_seed(task))
    return merged(results, ((key, "some seeds have no result, so no verdict is in its favour") for key in partial))


def remarks(results: Results) -> list[str]:
    """What the reader of the data found doubtful."""
    return _of_tasks(
        results, ((s.task, remark) for s in results.plan.settings for remark in s.specification.data.remarks)
    )


def unconfirmed(results: Results) -> list[str]:
    stale = results.choices.drop(results.testable(results.choices).index)
    note = "not confirmed on fresh seeds, so the numbers are from the search's seeds and are not tested"
    return merged(results, ((key, note) for key in zip(stale["task"], stale["method"], strict=True)))


def undefined(results: Results) -> list[str]:
    """Why cells are empty."""
    return merged(results, headline.undefined(results.whole_plan, results.plan.rule, _own(results)).items())


def _own(results: Results) -> pd.DataFrame:
    return results.choices[results.choices["method"] != results.reference]


def thresholds(results: Results, in_paper: bool = False) -> list[str]:
    brief = "the learned threshold missed its target, so these results do not show what the criterion can do"
    return merged(results, ((key, brief if in_paper else note) for key, note in results.unreached_thresholds.items()))


def test_losses(results: Results) -> list[str]:
    text = "The rows have different losses. Test losses and their risks cannot be compared between them."
    return _of_tasks(results, ((task, text) for task in results.tasks if len(results.selected_losses(task, TEST)) > 1))


def groups(results: Results, only: str | None = None) -> list[str]:
    tasks = (task for task in results.tasks if only in (None, task) and results.has_different_groups(task, TEST))
    return _of_tasks(
        results, ((task, "The methods have different groups, whose results cannot be compared.") for task in tasks)
    )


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


def merged(results: Results, notes: Iterable[tuple[tuple[str, str], str]]) -> list[str]:
    """From notes on a task and a method, one line for all the methods and tasks that have the same note."""
    methods: dict[tuple[str, str], dict[str, None]] = {}
    for (task, method), note in notes:
        methods.setdefault((note, task), {})[method] = None
    lines = []
    for (note, task), own in methods.items():
        is_all = len(own) > 1 and own.keys() >= set(results.methods(task)) - {results.reference}
        who = "Every method" if is_all else names.listed([results.titles[method] for method in own])
        lines.append((task, f"{who}: {note}."))
    return _of_tasks(results, lines)


def by_task(results: Results, say: Callable[[Results, str], str]) -> list[str]:
    """One line for all the tasks of which the same is said."""
    return _of_tasks(results, ((task, text) for task in results.tasks if (text := say(results, task))))


def _of_tasks(results: Results, lines: Iterable[tuple[str, str]]) -> list[str]:
    """Each line once, with its tasks unless it holds for all."""
    tasks: dict[str, dict[str, None]] = {}
    for task, line in lines:
        tasks.setdefault(line, {})[task] = None
    return [
        formats.printable(line if len(own) == len(results.tasks) else f"[{', '.join(own)}] {line}")
        for line, own in tasks.items()
    ]


def of_task(results: Results, task: str) -> str:
    return f"{formats.printable(task)}: " if len(results.tasks) > 1 else ""
