"""The verdicts in sentences."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from study.analysis import verdicts
from study.analysis.verdicts import BETTER, HIGHER, LOWER, WORSE, Verdict
from study.core.columns import MetricColumn
from study.reporting.report import names, numerals
from study.reporting.report.results import Results

OF_SETTING = (
    "A verdict on a “selected setting” may not hold for its method, because one side had more settings to choose from, "
    "or may have drawn luckier ones."
)
_IN_TABLES = {verdicts.SAME: "identical", verdicts.UNCLEAR: "cannot tell"}
_DIFFERENT = (BETTER, WORSE, HIGHER, LOWER)


@dataclass(frozen=True, kw_only=True)
class Test:
    """A method minus the baseline, in the unit that is shown."""

    task: str
    method: str
    title: str
    column: MetricColumn
    claim: Verdict
    difference: float
    lower: float
    upper: float
    needs: str
    missed_threshold: bool

    @property
    def subject(self) -> str:
        return _subject(self.title, self.claim)

    @property
    def verb(self) -> str:
        return "raises" if self.difference > 0 else "lowers"

    @property
    def limit(self) -> str:
        return _limit(self.claim)

    def change(self, what: str = "", label: str = "", has_interval: bool = True) -> str:
        """As in "raises the test accuracy by 23 points (19 to 27)"."""
        size, near, far = self._rounded([abs(self.difference), *sorted([abs(self.lower), abs(self.upper)])], False)
        interval = f" ({label}{near} to {far})" * has_interval
        return f"{self.verb} {what or names.as_object(self.column)} by {size}{unit(self.column)}{interval}{self.limit}"

    def signed(self, label: str = "") -> str:
        """As in "+0.3 points (−0.4 to +1.0)"."""
        size, lower, upper = self._rounded([self.difference, self.lower, self.upper], True)
        return f"{size}{unit(self.column)}" + f" ({label}{lower} to {upper})" * (not math.isnan(self.lower))

    def _rounded(self, numbers: Sequence[float], signed: bool) -> list[str]:
        """To two digits of the difference, or to more if the interval is too narrow for that."""
        width = self.upper - self.lower
        size = abs(self.difference) if math.isnan(width) else min(max(abs(self.difference), width), 3 * width)
        places = max(numerals.decimals([], [size]), int(self.column.metric.percent and abs(self.difference) < 10))
        return numerals.with_signs(numbers, places) if signed else [numerals.fixed(each, places) for each in numbers]


def unit(column: MetricColumn) -> str:
    return " points" if column.metric.percent else ""


def is_clear(claim: Verdict) -> bool:
    """Whether it may be bold or filled: the method itself is better or worse, on new examples too."""
    return claim in (Verdict(BETTER), Verdict(WORSE))


def in_table(claim: Verdict) -> str:
    return _IN_TABLES.get(claim.word, str(claim))


def tests_of(results: Results, column: MetricColumn, rows: pd.DataFrame) -> list[Test]:
    """From rows of the verdicts, all in one metric. The largest difference comes first."""
    return [
        Test(
            **{name: row[name] for name in ("task", "method", "claim", "needs")},
            **{name: row[name] * names.scale(column) for name in ("difference", "lower", "upper")},
            title=results.titles[row["method"]],
            column=column,
            missed_threshold=(row["task"], row["method"]) in results.unreached_thresholds,
        )
        for row in rows.sort_values("difference", key=abs, ascending=False, kind="stable").to_dict("records")
    ]


def of_main_metrics(results: Results, task: str) -> list[tuple[str, str]]:
    """For each of the main metrics its name, and what the tests show."""
    by_column = [(results.columns[str(n)], rows) for n, rows in results.main_tests(task).groupby("metric", sort=False)]
    return [(names.metric(column), " ".join(sentences(results, column, rows))) for column, rows in by_column]


def sentences(results: Results, column: MetricColumn, rows: pd.DataFrame) -> Iterator[str]:
    """For the tests of one task and metric."""
    tests = tests_of(results, column, rows)
    clauses = [f"{test.subject} {test.change()}" for word in _DIFFERENT for test in tests if test.claim.word == word]
    clauses += without_difference(results, tests)
    yield from (sentence(results, clause) for clause in clauses)
    yield from lost_to_correction(tests, "methods and metrics")
    if short := [results.titles[m] for m in rows["method"] if any(t.method == m and t.missed_threshold for t in tests)]:
        yield f"This is no finding about {names.listed(short, 'or')}, whose learned threshold missed its target."


def lost_to_correction(tests: Sequence[Test], compared: str = "methods") -> Iterator[str]:
    """Why a difference is not clear although its interval excludes 0: only the verdict has Holm's correction."""
    if own := [t.title for t in tests if t.claim.word == verdicts.UNCLEAR and t.needs and t.lower * t.upper > 0]:
        yield (
            f"For {names.some(own, 'method')}, the interval excludes 0, but the difference is not clear after the "
            f"correction for comparing several {compared}."
        )


def sentence(results: Results, clause: str) -> str:
    """A method's name keeps its spelling."""
    is_named = any(clause.startswith((f"{title} ", f"{title},")) for title in results.titles.values())
    return f"{clause if is_named else names.capitalized(clause)}."


def without_difference(results: Results, tests: Sequence[Test], is_brief: bool = False) -> Iterator[str]:
    """A clause for each reason why some of one metric's tests show no difference."""
    baseline = results.baseline

    def having(word: str) -> list[Test]:
        return [test for test in tests if test.claim.word == word]

    def titles(own: Sequence[Test], conjunction: str = "and") -> str:
        return names.some([test.title for test in own], "method", conjunction)

    def no_clear_difference(own: Sequence[Test]) -> str:
        return f"{titles(own)} {'shows' if len(own) == 1 else 'show'} no clear difference from {baseline}"

    if own := having(verdicts.EQUIVALENT):
        column, here = own[0].column, " on this test set" * any(test.claim.on_this_test_set for test in own)
        margin = numerals.short(results.plan.margins[column.name] * names.scale(column))
        yield f"{titles(own)} {'is' if len(own) == 1 else 'are'} within {margin}{unit(column)} of {baseline}{here}"
    unclear = [test for test in having(verdicts.UNCLEAR) if test.needs]
    if unclear and is_brief:
        yield no_clear_difference(unclear)
    for needs, cure in () if is_brief else verdicts.CURES.items():
        if own := [test for test in unclear if test.needs == needs]:
            ends = pd.Series([end for test in own for end in (test.lower, test.upper)]).abs()
            size = f"the difference could be up to {numerals.short(ends.max(), 2)}{unit(own[0].column)}, and "
            size *= bool(ends.notna().all())
            yield f"{no_clear_difference(own)}: {size}{cure} are needed to decide"
    if own := [test for test in having(verdicts.UNCLEAR) if not test.needs]:
        why = (
            "the settings were selected on test"
            if results.plan.rule.oracle
            else "one side lacks seeds that the other has"
        )
        yield f"there is no verdict on {titles(own, 'or')}, because {why}"
    if own := having(verdicts.TOO_FEW):
        yield f"there is no verdict on {titles(own, 'or')}, because this metric is measured on too few examples"
    if own := having(verdicts.SAME):
        yield f"{titles(own)} {'equals' if len(own) == 1 else 'equal'} {baseline} on every seed"
    if own := having(verdicts.INCOMPARABLE):
        kinds = {results.mismatch(test.task, test.method, test.column).replace("loss", "losses") for test in own}
        yield f"{titles(own)} cannot be compared with {baseline}, because the {' or '.join(sorted(kinds))} differ"


def by_method(results: Results, tests: pd.DataFrame, noun: str) -> Iterator[str]:
    """For tests of several groups, splits or metrics, each with its `label`."""
    where = "in" if noun == "metric" else "on"
    for (task, method), rows in tests.groupby(["task", "method"], sort=False):
        found: dict[Verdict, list[str]] = {}
        for claim, label in zip(rows["claim"], rows["label"], strict=True):
            found.setdefault(claim, []).append(label)
        missed = ", but its threshold missed" if (task, method) in results.unreached_thresholds else ""
        for claim in sorted(each for each in found if each.word in (BETTER, WORSE)):
            some = f"every {noun}" if len(found[claim]) == len(rows) > 1 else names.some(found[claim], noun)
            subject = _subject(results.titles[str(method)], claim)
            yield sentence(
                results, f"{subject} is {claim.word} than {results.baseline} {where} {some}{_limit(claim)}{missed}"
            )
    endings = {
        verdicts.EQUIVALENT: f"the method is equivalent to {results.baseline}",
        verdicts.UNCLEAR: f"the method shows no clear difference from {results.baseline}",
        verdicts.TOO_FEW: "there are too few examples for a verdict",
        verdicts.SAME: f"the method equals {results.baseline} on every seed",
        verdicts.INCOMPARABLE: "there is no test, as the two sides have different losses or groups",
    }
    counts = Counter(claim.word for claim in tests["claim"])
    for word in (each for each in endings if counts[each]):
        share = "every comparison" if counts[word] == len(tests) else f"{counts[word]} of {len(tests)} comparisons"
        yield f"In {share}, {endings[word]}."


def _subject(title: str, claim: Verdict) -> str:
    return f"the selected setting of {title}" if claim.of_setting else title


def _limit(claim: Verdict) -> str:
    return ", on this test set" if claim.on_this_test_set else ""
