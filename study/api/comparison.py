"""`compare`: several studies side by side."""

import os
from dataclasses import dataclass
from pathlib import PurePosixPath

import pandas as pd

from study.analysis import rules, selection
from study.analysis.comparison import results
from study.analysis.comparison.sides import Side
from study.api.evidence import KeptEvidence
from study.api.handle import Study, load
from study.api.lookup import StudyReader
from study.core.errors import InputError, choices
from study.redaction import redacted


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Several studies side by side. Each goes by its name, or by its folder if two have one name.

    Attributes:
        files: `task, method, key`, and a column for each study: every key whose values differ, with defaults filled
            in. Data and code count by their content. `task` and `method` are empty where a row holds for all.
        summary: For each task, method and study, `n`, the `_mean` and `_std` of the selected trials in every study's
            headline columns, and the selection's `note`, which also names the columns that mean something else in the
            first study that has the method.
        differences: Each later study minus the first, paired by seed, for each task, method and metric: `n`,
            `difference`, the ends of its 95% interval, `p`, `p_holm`, a `verdict`, a `note`, and `primary`,
            `basis` and `needs` as in `Study.verdicts`. What cannot be compared has the verdict `incomparable`, no
            numbers, and the reason as its note.
    """

    files: pd.DataFrame
    summary: pd.DataFrame
    differences: pd.DataFrame


def compare(
    *studies: str | os.PathLike[str] | Study,
    baseline: str | None = None,
    metric: str | None = None,
    epoch: str | int | None = None,
    per: str | None = None,
    within: float | None = None,
    prefer: str | None = None,
    trust_code: bool = False,
) -> Comparison:
    """What differs between studies' files, and their selected results, each paired by seed with the first study's.

    Each study selects by its own file's rule. What is given of a rule, as for `Study.select`, holds for them all.

    Args:
        studies: Two or more folders, or what `run` or `load` returned.
        baseline: A method of the first study to compare every method with. By default each meets its namesake.
        trust_code: Allows the studies' own metrics to run, for the intervals that `run` has not stored.
    """
    if len(studies) < 2:
        raise InputError("give two or more studies to compare. The report compares the methods of one")
    lookups = [(each if isinstance(each, Study) else load(each))._lookup(None, trust_code) for each in studies]
    sources = [lookup.source for lookup in lookups]
    plans, sides = [source.plan() for source in sources], []
    for label, lookup, plan in zip(_labels(sources, [plan.name for plan in plans]), lookups, plans, strict=True):
        try:
            rule = rules.changed(plan, metric=metric, epoch=epoch, per=per, within=within, prefer=prefer)
            outcomes = lookup.source.outcomes(plan, selection.needs_history(rule))
            evidence = KeptEvidence(lookup, plan, outcomes)
            selected = selection.select(plan, outcomes, rule, evidence.pooled)
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
        sides.append(Side(label, plan, outcomes, selected, evidence))
    methods = dict.fromkeys(setting.method for setting in plans[0].settings)
    if baseline is not None and baseline not in methods:
        raise InputError(f"the first study, {sides[0].label}, has no method {baseline!r}: {choices(baseline, methods)}")
    return Comparison(
        files=results.file_differences(sides),
        summary=results.summary(sides),
        differences=results.differences(sides, baseline),
    )


def _labels(sources: list[StudyReader], names: list[str]) -> list[str]:
    """The studies' names if they differ, or else as little of their locations as tells them apart."""
    locations = [redacted(source.location) for source in sources]
    paths = [PurePosixPath(location).parts for location in locations]
    endings = ([str(PurePosixPath(*parts[-count:])) for parts in paths] for count in range(1, max(map(len, paths))))
    for labels in (names, *endings, locations):
        if len({*labels, *results.COLUMNS}) == len(labels) + len(results.COLUMNS):
            return labels
    raise InputError(f"{max(locations, key=locations.count)} is given twice: give each study once")
