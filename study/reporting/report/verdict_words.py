"""The verdicts in sentences."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from study.analysis import verdicts
from study.analysis.verdicts import BETTER, HIGHER, LOWER, WORSE, Verdict
from study.core.columns import MetricColumn
from study.reporting.report import names, numerals
from study.reporting.report.results import Results

_MOST_NAMED = 6
_IN_TABLES = {verdicts.SAME: "identical", verdicts.UNCLEAR: "cannot tell"}


def is_clear(claim: Verdict) -> bool:
    """Whether it may be bold or filled: the method itself is better or worse, on new examples too."""
    return claim in (Verdict(BETTER), Verdict(WORSE))


def in_table(claim: Verdict) -> str:
    return _IN_TABLES.get(claim.word, str(claim))


def of_main_metrics(results: Results, task: str) -> list[tuple[str, str]]:
    """For each of the main metrics its name, and what the tests show."""
    by_column = [(results.columns[str(n)], rows) for n, rows in results.main_tests(task).groupby("metric", sort=False)]
    return [(names.metric(column), " ".join(sentences(results, column, rows))) for column, rows in by_column]


def sentences(results: Results, column: MetricColumn, tests: pd.DataFrame) -> Iterator[str]:
    """For the tests of one task and metric."""
    baseline, unit = results.baseline, " points" if column.metric.percent else ""
    by_word: dict[str, list[dict[Any, Any]]] = {}
    for row in tests.sort_values("difference", key=abs, ascending=False, kind="stable").to_dict("records"):
        shown = {name: row[name] * names.scale(column) for name in ("difference", "lower", "upper")}
        word = "lost" if row["claim"].word == verdicts.UNCLEAR and not row["needs"] else row["claim"].word
        by_word.setdefault(word, []).append(row | shown | {"title": results.titles[row["method"]]})

    def titles(rows: list[dict[Any, Any]], conjunction: str = "and") -> str:
        listed = names.listed([row["title"] for row in rows], conjunction)
        return listed if len(rows) <= _MOST_NAMED else f"{len(rows)} of the methods"

    for row in (row for word in (BETTER, WORSE, HIGHER, LOWER) for row in by_word.get(word, ())):
        yield _difference(row, baseline, unit)
    if rows := by_word.get(verdicts.EQUIVALENT):
        margin = numerals.short(results.plan.margins[column.name] * names.scale(column))
        here = " on this test set" * any(row["claim"].on_this_test_set for row in rows)
        yield f"{titles(rows)} {'is' if len(rows) == 1 else 'are'} within {margin}{unit} of {baseline}{here}."
    for needs, cure in verdicts.CURES.items():
        if rows := [row for row in by_word.get(verdicts.UNCLEAR, ()) if row["needs"] == needs]:
            ends = pd.Series([row[end] for row in rows for end in ("lower", "upper")]).abs()
            size = (
                ""
                if ends.isna().any()
                else f"the difference could be up to {numerals.short(ends.max(), 2)}{unit}, and "
            )
            yield f"The test cannot tell {titles(rows, 'or')} from {baseline}: {size}it takes {cure} to tell."
    if rows := by_word.get("lost"):
        yield f"No verdict on {titles(rows, 'or')}: one side lacks seeds that the other has, which may be its worst."
    if rows := by_word.get(verdicts.TOO_FEW):
        yield f"No verdict on {titles(rows, 'or')}: this metric rests on too few examples."
    if rows := by_word.get(verdicts.SAME):
        yield f"{titles(rows)} {'equals' if len(rows) == 1 else 'equal'} {baseline} on every seed."
    if rows := by_word.get(verdicts.INCOMPARABLE):
        kinds = {results.mismatch(row["task"], row["method"], column).replace("loss", "losses") for row in rows}
        yield f"Not compared for {titles(rows)}: the two sides have different {' or '.join(sorted(kinds))}."
    is_short = [key in results.unreached_thresholds for key in zip(tests["task"], tests["method"], strict=True)]
    if short := [results.titles[method] for method in tests.loc[is_short, "method"]]:
        yield f"This is no finding about {names.listed(short, 'or')}, whose learned threshold missed: see above."


def by_method(results: Results, tests: pd.DataFrame, noun: str) -> Iterator[str]:
    """For tests of one metric in several groups or splits, each with its `label`."""
    for (task, method), rows in tests.groupby(["task", "method"], sort=False):
        found: dict[Verdict, list[str]] = {}
        for claim, label in zip(rows["claim"], rows["label"], strict=True):
            found.setdefault(claim, []).append(label)
        missed = ", but its threshold missed" if (task, method) in results.unreached_thresholds else ""
        for claim in sorted(each for each in found if each.word in (BETTER, WORSE)):
            subject, where = _subject(results.titles[str(method)], claim), _some(found[claim], len(rows), noun)
            yield f"{subject} is {claim.word} than {results.baseline} on {where}{_limit(claim)}{missed}."
    endings = {
        verdicts.EQUIVALENT: f"the method is equivalent to {results.baseline}",
        verdicts.UNCLEAR: f"the test cannot tell the method from {results.baseline}",
        verdicts.TOO_FEW: "there are too few examples for a verdict",
        verdicts.SAME: f"the method equals {results.baseline} on every seed",
        verdicts.INCOMPARABLE: "there is no test, as the two sides have different losses or groups",
    }
    counts = Counter(claim.word for claim in tests["claim"])
    for word in (each for each in endings if counts[each]):
        share = "every comparison" if counts[word] == len(tests) else f"{counts[word]} of {len(tests)} comparisons"
        yield f"In {share} {endings[word]}."


def _difference(row: dict[Any, Any], baseline: str, unit: str) -> str:
    claim, (near, far) = row["claim"], sorted([abs(row["lower"]), abs(row["upper"])])
    places = numerals.decimals([], [far - near])
    size, near, far = (numerals.fixed(each, places) for each in (abs(row["difference"]), near, far))
    subject = _subject(row["title"], claim)
    if claim.word in (HIGHER, LOWER):
        return f"It is {claim.word} with {subject} than with {baseline}, by {size}{unit} ({near} to {far})."
    return f"{subject} is {claim.word} than {baseline} by {size}{unit} ({near} to {far}){_limit(claim)}."


def _subject(title: str, claim: Verdict) -> str:
    return f"The selected setting of {title}" if claim.of_setting else title


def _limit(claim: Verdict) -> str:
    return ", on this test set" if claim.on_this_test_set else ""


def _some(labels: list[str], total: int, noun: str) -> str:
    if len(labels) == total > 1:
        return f"every {noun}"
    return names.listed(labels) if len(labels) <= _MOST_NAMED else f"{len(labels)} of {total} {noun}s"
