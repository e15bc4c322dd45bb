"""How far to trust a task's answer: the five things that a reviewer asks first."""

from typing import NamedTuple

from study.analysis import baseline, searches
from study.analysis.verdicts import BETTER
from study.core.by_group import EXAMPLES, FEWEST_TO_MEASURE
from study.core.splits import TEST
from study.reporting import formats
from study.reporting.report import answer, conclusions, names
from study.reporting.report.results import Results

_FEWEST_SEEDS = 3


class Check(NamedTuple):
    title: str
    is_met: bool
    text: str


def checks(results: Results, task: str) -> list[Check]:
    return [
        Check("Equal tuning", *_tuning(results, task)),
        Check("Fresh seeds", *_seeds(results, task)),
        Check("Test size", *_size(results, task)),
        Check("Lost seeds", *_lost(results, task)),
        Check("Other baselines", *_rival(results, task)),
    ]


def _budgets(results: Results, task: str) -> dict[str, int]:
    budgets = searches.budgets(results.whole_plan)
    return {method: budgets.get((task, method), 1) for method in results.methods(task)}


def _tuning(results: Results, task: str) -> tuple[bool, str]:
    titles: dict[int, list[str]] = {}
    for method, count in _budgets(results, task).items():
        titles.setdefault(count, []).append(results.titles[method])
    halved = " Halving stopped the worse ones early." * any(
        results.counts[task, m]["stopped"] for m in results.methods(task)
    )
    if len(titles) == 1:
        return True, f"Every method had {names.counted(min(titles), 'setting')}.{halved}"
    (most, first), *others = sorted(titles.items(), reverse=True)
    parts = [
        f"{names.some(first, 'method')} had {most} settings",
        *(f"{names.some(own, 'method')} had {n}" for n, own in others),
    ]
    return False, f"No: {'; '.join(parts)}. More settings are an advantage.{halved}"


def _seeds(results: Results, task: str) -> tuple[bool, str]:
    if results.fresh_seeds:
        count = len(results.fresh_seeds)
        stale = [results.titles[m] for m, rows in results.chosen(task).items() if results.testable(rows).empty]
        but = f" {names.some(stale, 'method')} did not get them." * bool(stale)
        text = f"The verdicts rest on {names.counted(count, 'seed')} that took no part in choosing the settings.{but}"
        return count >= _FEWEST_SEEDS and not stale, text
    count = len({trial.seed for trial in results.plan.trials})
    if max(_budgets(results, task).values()) == 1:
        return (
            count >= _FEWEST_SEEDS,
            f"Not needed, as no setting was chosen. The results rest on {names.counted(count, 'seed')}.",
        )
    return False, f"No: the same {names.counted(count, 'seed')} chose the settings and gave the results."


def size_of_test(results: Results, task: str) -> int | None:
    """How many rows the question's metric is measured on. A plan of an earlier release does not say."""
    split = str(results.primary(task).split)
    by_fold = {
        t.tested_fold: t.specification.data
        for t in results.plan.trials
        if t.setting.task == task and not t.only_selects
    }
    counted = list(by_fold.values()) if by_fold[0].is_divided(split) else [by_fold[0]]
    sizes = [results.plan.sizes.get(data.key, {}).get(split) for data in counted]
    if all(sizes):
        return sum(each.rows for each in sizes if each)
    stored = (len(seeds[0]) for seeds in results.distributions(task).values())
    return next(stored, None) if split == TEST else None


def _size(results: Results, task: str) -> tuple[bool, str]:
    column, size = results.primary(task), size_of_test(results, task)
    text = "Unknown." if size is None else f"{names.counted(size, 'example')}."
    rows = results.by_group.rows
    if len(groups := rows.loc[(rows["task"] == task) & (rows["split"] == column.split), EXAMPLES]):
        text += f" The smallest group has {groups.min():,}."
    tests = results.main_tests(task).query("primary")
    if any(claim.on_this_test_set for claim in tests["claim"]):
        return False, f"{text} The intervals do not cover new test examples."
    if results.examples(task, column) < FEWEST_TO_MEASURE:
        return False, f"{text} That is too few for a verdict."
    if (
        not any(claim.word == BETTER for claim in tests["claim"])
        and len(tests)
        and set(tests["needs"]) <= {"examples", "both"}
    ):
        return False, f"{text} More would narrow the intervals."
    return size is not None, text


def _lost(results: Results, task: str) -> tuple[bool, str]:
    titles: dict[str, list[str]] = {}
    for method in results.methods(task):
        rows = results.chosen(task).get(method)
        is_fresh = rows is not None and results.fresh_seeds and len(results.testable(rows))
        seeds = len(results.fresh_seeds if is_fresh else {trial.seed for trial in results.plan.trials})
        if lacking := seeds - (0 if rows is None else len(rows)):
            which = "any seed" if lacking == seeds else f"{lacking} of {seeds} seeds"
            titles.setdefault(which, []).append(results.titles[method])
    parts = (
        f"{names.some(own, 'method')} {'has' if len(own) == 1 else 'have'} no result on {which}."
        for which, own in titles.items()
    )
    return not titles, " ".join(parts) or "None. Every method has a result on every seed."


def _rival(results: Results, task: str) -> tuple[bool, str]:
    """The best of the methods that need no special criterion or algorithm: estimators, and the mean loss."""
    own = [(s.method, s.specification) for s in results.plan.settings if s.task == task]
    special = {m for m, each in own if not each.estimator and (each.trainer or each.criterion.name != baseline.METHOD)}
    column, leader = results.primary(task), answer.leader(results, task)
    means = conclusions.means(results, task, column)
    rivals = [m for m in means if m not in special and m != results.reference and m in results.rivals(task)]
    if not rivals:
        return False, "None has a result. An estimator such as boosted trees, or balanced batches, might do as well."
    rival = rivals[0]
    text = (
        f"Among the estimators and other mean-loss methods, the best is {results.titles[rival]}, "
        f"with {conclusions.value(column, means[rival])}"
    )
    if leader in (None, rival) or leader not in means:
        return True, formats.printable(f"{text}.")
    is_ahead = list(means).index(str(leader)) < list(means).index(rival)
    beside = f"{results.titles[str(leader)]}, which has {conclusions.value(column, means[str(leader)])}"
    return is_ahead, f"{text}. It was not tested against {beside}."
