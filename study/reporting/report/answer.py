"""A study's answer in words: did a method do better than the baseline, by how much, and at what cost?

The terminal and the report both take it from here.
"""

import math
from collections.abc import Iterator

import pandas as pd

from study.analysis import verdicts
from study.analysis.verdicts import BETTER, WORSE
from study.core.columns import MetricColumn
from study.core.splits import TEST
from study.reporting.report import findings, names, verdict_words
from study.reporting.report.results import Results
from study.reporting.report.verdict_words import Test

_INTERVAL = "95% interval: "


def question(results: Results, task: str) -> str:
    column = results.primary(task)
    others = [results.titles[method] for method in results.rivals(task)]
    who = names.listed(others, "or") if 0 < len(others) <= 3 else "any method"
    verb = "raise" if column.metric.higher_is_better else "lower"
    return f"Does {who} {verb} {names.as_object(column)}?"


def of(results: Results, task: str) -> list[str]:
    """The main finding, and then a sentence on the other methods if there are any."""
    tests = _tests(results, task, results.primary(task))
    if not tests:
        return [_why_none(results, task)]
    if results.plan.rule.oracle:
        return ["There is no verdict, because the settings were selected on the test split."]
    if gains := _with(tests, BETTER):
        first = _gain(results, gains[0])
        told: Test | None = gains[0]
    else:
        first, told = _no_gain(results, tests)
    others = "; ".join(_others(results, task, [test for test in tests if test is not told]))
    beside = "" if gains else _gain_elsewhere(results, task)
    rest = [others and verdict_words.sentence(results, others), *verdict_words.lost_to_correction(tests)]
    return list(filter(None, [first, " ".join(filter(None, rest)), beside]))


def limits(results: Results) -> list[str]:
    """What the words of the answers leave unexplained."""
    claims = results.tests.main.loc[results.tests.main["metric"].isin([c.name for c in results.headline]), "claim"]
    return [verdict_words.OF_SETTING] * any(claim.of_setting for claim in claims)


def leader(results: Results, task: str) -> str | None:
    """The method that the answer begins with, if any is better than the baseline."""
    return next((test.method for test in _with(_tests(results, task, results.primary(task)), BETTER)), None)


def shown(results: Results, task: str) -> list[MetricColumn]:
    """The metrics for the answer's figure: that of the question, and the one in which a gain may have a cost."""
    beside = _beside(results, task)
    costs = [test.column for each in beside for test in _with(_tests(results, task, each), WORSE)]
    return [results.primary(task), *(costs or beside)[:1]]


def _tests(results: Results, task: str, column: MetricColumn) -> list[Test]:
    rows = results.tests.main
    rows = rows[(rows["task"] == task) & (rows["metric"] == column.name) & rows["method"].isin(results.rivals(task))]
    return verdict_words.tests_of(results, column, rows)


def _with(tests: list[Test], word: str) -> list[Test]:
    """The largest first. A method whose threshold missed has shown nothing."""
    return [test for test in tests if test.claim.word == word and not test.missed_threshold]


def _beside(results: Results, task: str) -> list[MetricColumn]:
    """The other test metrics of the headline, with the accuracy first."""
    others = (each for each in results.headline if each.role == TEST and each != results.primary(task))
    return sorted(results.measured(task, others), key=lambda each: each.metric.name != "acc")


def _gain(results: Results, test: Test) -> str:
    text = f"Compared with {results.baseline}, {test.subject} {test.change(label=_INTERVAL)}"
    own = (each for column in _beside(results, test.task) for each in _tests(results, test.task, column))
    if cost := next((each for each in _with(list(own), WORSE) if each.method == test.method), None):
        is_overall = (
            test.column.metric.is_worst and cost.column.split == TEST and cost.column.metric.name in ("acc", "loss")
        )
        text += f", but {cost.change(f'the overall {cost.column.metric.title}' if is_overall else '')}"
    return f"{text}."


def _no_gain(results: Results, tests: list[Test]) -> tuple[str, Test | None]:
    """Also returns the test that it speaks of."""
    column = tests[0].column
    sign = 1 if column.metric.higher_is_better else -1
    text = f"Compared with {results.baseline}, no method clearly improves {names.as_object(column)}"
    open_ = [test for test in _with(tests, verdicts.UNCLEAR) if test.needs]
    if not open_:
        return f"{text}.", None
    best = max(open_, key=lambda test: sign * test.difference)
    difference = f"For {best.title}, the difference is {best.signed(_INTERVAL)}"
    if math.isnan(best.lower):
        return f"{text}: with one seed there is no test. {difference}.", best
    return f"{text}. {difference}. {names.capitalized(verdicts.CURES[best.needs])} are needed to decide.", best


def _gain_elsewhere(results: Results, task: str) -> str:
    gains = (test for each in _beside(results, task) for test in _with(_tests(results, task, each), BETTER))
    return next((f"However, {test.subject} {test.change()}." for test in gains), "")


def _others(results: Results, task: str, tests: list[Test]) -> Iterator[str]:
    """Each other method is named in one of these clauses."""
    what = names.as_object(results.primary(task))  # the first sentence may have ended with another metric
    for word in (BETTER, WORSE):
        found = _with(tests, word)
        for own in ([test for test in found if test.claim == claim] for claim in dict.fromkeys(t.claim for t in found)):
            if len(own) == 1:
                yield f"{own[0].subject} {own[0].change(what, has_interval=False)}"
            else:
                who = "the selected settings of " * own[0].claim.of_setting + _some(own)
                yield f"{who} {own[0].verb[:-1]} {what}{' too' * (word == BETTER)}{own[0].limit}"
            what = "it"
    rest = [test for test in tests if test.claim.word not in (BETTER, WORSE) and not test.missed_threshold]
    yield from verdict_words.without_difference(results, rest, is_brief=True)
    if missed := [test for test in tests if test.missed_threshold]:
        yield f"there is no finding about {_some(missed, 'or')}, whose learned threshold missed its target"
    tested = set(results.tests.main.loc[results.tests.main["task"] == task, "method"])
    for has_result, words in ((True, "not been tested"), (False, "no result")):
        left = [m for m in results.rivals(task) if m not in tested and (m in results.chosen(task)) == has_result]
        if left:
            who = names.some([results.titles[method] for method in left], "method")
            yield f"{who} {'has' if len(left) == 1 else 'have'} {words}"


def _some(tests: list[Test], conjunction: str = "and") -> str:
    return names.some([test.title for test in tests], "method", conjunction)


def _why_none(results: Results, task: str) -> str:
    chosen, baseline = results.chosen(task), results.baselines.get(task)
    if not chosen:
        is_open = any(results.counts[task, m][state] for m in results.methods(task) for state in ("pending", "running"))
        return f"No method has a result{' yet' * is_open}."
    if len(results.methods(task)) == 1 or not results.rivals(task):
        return f"{results.titles[results.methods(task)[0]]} is the only method, so there is nothing to compare."
    if baseline not in chosen or results.testable(chosen[str(baseline)]).empty:
        return findings.baseline(results, task)
    if pd.isna(chosen[str(baseline)][results.primary(task).name]).all():
        return f"There is no verdict, because {names.as_object(results.primary(task))} could not be measured."
    fresh = " on the fresh seeds" * bool(results.fresh_seeds)
    return f"No other method has a result{fresh} to compare with {results.baseline}."
