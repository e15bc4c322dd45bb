"""From the difference between a method and its baseline to a verdict that claims no more than is known."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.analysis.crossed import ALPHA, Estimate, Part
from study.core.by_group import FEWEST_TO_MEASURE
from study.core.columns import MetricColumn
from study.core.splits import TEST, TRAIN, VAL

BETTER, WORSE, HIGHER, LOWER, EQUIVALENT = "better", "worse", "higher", "lower", "equivalent"
SAME, UNCLEAR, TOO_FEW, INCOMPARABLE = "same", "unclear", "too few examples", "incomparable"
CROSSED, SEEDS = "seeds and examples", "seeds"  # what a test allows for
SEEDS_ALONE = "the examples' results are not at hand, so this allows for the seeds alone"
OVERLAP = "the seeds' test sets may share examples, so this allows for the seeds alone"
CURES = {"seeds": "more seeds", "examples": "more test examples", "both": "more seeds and more test examples"}
NUMBERS = ["n", "difference", "lower", "upper", "p", "p_holm"]
OF_A_SEARCH = ["luck", "p_search"]
REASONS = ["primary", "basis", "needs", "note"]
_LUCK_DEGREES = 2  # of freedom: a luck is estimated from the three or four best draws
_SETTING, _HERE = " setting", " on this test set"


class Verdict(NamedTuple):
    """A word, and the limits of what it claims."""

    word: str
    of_setting: bool = False  # it holds for the two selected settings, and not for the methods
    on_this_test_set: bool = False  # it holds for new seeds, and may not for new examples

    def __str__(self) -> str:
        return self.word + _SETTING * self.of_setting + _HERE * self.on_this_test_set


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """A method minus its baseline, in one metric.

    Attributes:
        task: The tests of one task are corrected together, the primary ones apart from the others, and so are
            those on the training and validation splits.
        estimate: None if the two cannot be compared.
        group_size: The examples of the group that is measured, or of the smallest group for the worst one.
        flattered: Why the method's numbers may look better than they are. `baseline_flattered` is the same for that.
        settings: How many settings the method and the baseline were selected from.
        luck: In a search, the standard deviation that other draws would give the difference. NaN if it is unknown.
        margin: A difference within it counts as none.
        remarks: For the note.
    """

    task: Hashable
    column: MetricColumn
    estimate: Estimate | None
    is_primary: bool = False
    group_size: float = math.inf
    flattered: str = ""
    baseline_flattered: str = ""
    settings: tuple[int, int] = (1, 1)
    luck: float | None = None
    margin: float | None = None
    remarks: Sequence[str] = ()

    @property
    def examples(self) -> float:
        return min(self.group_size, self.estimate.examples if self.estimate else math.inf)

    @property
    def is_tested(self) -> bool:
        return self.estimate is not None and not self.estimate.is_zero and self.examples >= FEWEST_TO_MEASURE


def judged(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    """A row for each, with `NUMBERS`, `OF_A_SEARCH`, the `verdict` as text and as a `claim`, and `REASONS`."""
    raw = [*NUMBERS[:-1], *OF_A_SEARCH, "p_within"]
    table = pd.DataFrame([_numbers(each) for each in contrasts], columns=raw, dtype=float)
    kinds = [(each.task, each.is_primary, each.column.role in (TRAIN, VAL)) for each in contrasts]
    families = pd.Series(kinds, dtype=object).factorize()[0]
    for name, source in (("p_holm", "p"), ("p_search", "p_search"), ("p_within", "p_within")):
        table[name] = holm(table[source], families)
    rows = table.to_dict("records")
    claims = [_verdict(each, row) for each, row in zip(contrasts, rows, strict=True)]
    reasons = [_reasons(*each) for each in zip(contrasts, rows, claims, strict=True)]
    table = table.assign(verdict=[str(claim) for claim in claims], claim=pd.Series(claims, dtype=object))
    table = table.join(pd.DataFrame(reasons, columns=REASONS)).fillna({"n": 0}).astype({"n": int})
    return table[[*NUMBERS, *OF_A_SEARCH, "verdict", "claim", *REASONS]]


def holm(p: "pd.Series[float]", families: NDArray[np.intp]) -> "pd.Series[float]":
    """Holm's step-down adjustment of p-values, within each family. A NaN stays NaN, and does not count as a test."""
    ascending, family = p.dropna().sort_values(), pd.Series(families, p.index)
    left = ascending.groupby(family).cumcount(ascending=False) + 1
    return (ascending * left).groupby(family).cummax().clip(upper=1).reindex(p.index)


def basis(estimate: Estimate) -> str:
    return CROSSED if estimate.of_examples is not None and estimate.examples < math.inf else SEEDS


def _numbers(contrast: Contrast) -> dict[str, float | None]:
    if (estimate := contrast.estimate) is None:
        return {}
    found = {"n": estimate.n, "difference": estimate.mean, "luck": contrast.luck}
    if not contrast.is_tested:
        return found
    luck = [] if contrast.luck is None else [Part(contrast.luck**2, _LUCK_DEGREES)]
    known = [part for part in luck if not math.isnan(part.variance)]
    ends = np.clip(estimate.interval(), -1, 1) if contrast.column.metric.percent else estimate.interval()
    return found | {
        **dict(zip(("lower", "upper"), ends, strict=True)),
        "p": estimate.p(),
        "p_search": estimate.p(*luck) if luck else None,
        "p_within": estimate.p_within(contrast.margin, *known) if contrast.margin else None,
    }


def _verdict(contrast: Contrast, row: dict[Any, float]) -> Verdict:
    if (estimate := contrast.estimate) is None:
        return Verdict(INCOMPARABLE)
    is_fair, is_seeds_only = not (contrast.flattered or contrast.baseline_flattered), estimate.of_examples is None
    if not contrast.is_tested:
        return Verdict((SAME if is_fair else UNCLEAR) if estimate.is_zero else TOO_FEW)
    if is_fair and row["p_within"] < ALPHA and _largest(row) < (contrast.margin or 0):
        return Verdict(EQUIVALENT, on_this_test_set=is_seeds_only)
    if not row["p_holm"] < ALPHA:
        return Verdict(UNCLEAR)
    if contrast.column.role != TEST:  # a norm is no merit, and nor is a result on the data that trained or selected
        return Verdict((HIGHER if estimate.mean > 0 else LOWER) if is_fair else UNCLEAR)
    is_better = (estimate.mean > 0) == contrast.column.metric.higher_is_better
    if contrast.flattered if is_better else contrast.baseline_flattered:
        return Verdict(UNCLEAR)
    winner, loser = contrast.settings if is_better else contrast.settings[::-1]
    may_be_luck = contrast.luck is not None and not row["p_search"] < ALPHA
    return Verdict(BETTER if is_better else WORSE, winner > loser or may_be_luck, is_seeds_only)


def _reasons(contrast: Contrast, row: dict[Any, float], verdict: Verdict) -> tuple[bool, str, str, str]:
    estimate, needs, notes = contrast.estimate, "", [contrast.flattered, contrast.baseline_flattered]
    if estimate is None:
        return contrast.is_primary, "", "", "; ".join(contrast.remarks)
    if verdict.word == TOO_FEW:
        notes.append(f"it rests on {contrast.examples:.0f} examples, and a verdict needs {FEWEST_TO_MEASURE}")
    elif verdict.word == UNCLEAR and contrast.is_tested and not row["p_holm"] < ALPHA:
        needs = _needs(estimate)
        size = "" if math.isnan(row["lower"]) else f"the difference could be up to {_largest(row):.2g}, and "
        notes.append(f"{size}it takes {CURES[needs]} to tell")
    elif verdict.of_setting:
        ours, theirs = contrast.settings
        is_unequal = ours > theirs if verdict.word == BETTER else ours < theirs
        unequal = f"the best of {ours} setting{'s' * (ours > 1)} against {theirs}"
        notes.append(unequal if is_unequal else "other draws might reverse it")
    if contrast.is_tested and estimate.of_examples is None:
        notes.append(OVERLAP if estimate.overlaps else SEEDS_ALONE)
    note = "; ".join(dict.fromkeys(filter(None, [*notes, *contrast.remarks])))
    return contrast.is_primary, basis(estimate), needs, note


def _needs(estimate: Estimate) -> str:
    """Which part of the variance to shrink: a key of `CURES`."""
    seeds, examples = estimate.of_seeds.variance, estimate.of_examples.variance if estimate.of_examples else 0.0
    if estimate.n < 2 or seeds >= 2 * examples:
        return "seeds"
    return "examples" if examples >= 2 * seeds else "both"


def _largest(row: dict[Any, float]) -> float:
    return max(abs(row["lower"]), abs(row["upper"]))
