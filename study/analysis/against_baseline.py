"""Each method of a study against its baseline: in every metric, on every test split, and in every group."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from study.analysis import evidence, headline, searches, verdicts
from study.analysis.by_group import WORST, ByGroup, column
from study.analysis.evidence import Measurement, Quantity
from study.analysis.selection import ON_TEST
from study.analysis.verdicts import Contrast
from study.core.by_group import EXAMPLES, FEWEST_TO_MEASURE, METRICS
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY

_INTERVALS = ["task", "method", "metric", "n", "mean", "lower", "upper", "basis", "note"]


class _Key(NamedTuple):
    """`group` is empty for a whole split."""

    split: str | None
    metric: str
    group: str = ""


def key_of(column: MetricColumn) -> _Key:
    """The worst group by some column is not the worst of the data's own groups, which has the same name."""
    return _Key(column.split, column.metric.key if column.metric.by else column.metric.name)


_BySeed = dict[int, Measurement]


class AgainstBaseline:
    """All of a task's tests are corrected together, so the tables are made together.

    Attributes:
        main: A row for each task, method and compared column. Its `claim` is the verdict as a `Verdict`.
        by_group: The same for each group of the shown splits. The worst group's `group` is empty.
        by_seed: The `difference` on each `seed`, for the rows of `main`.
        intervals: Each method's own `mean` in each compared column, with its 95% interval.
        examples: By task, and by split, metric and group, the fewest examples that any method's result rests on.
    """

    def __init__(self, by_group: ByGroup) -> None:
        self._groups, self._results = by_group, by_group.results
        self._budgets = searches.budgets(self._results.whole_plan)
        self._columns = {key_of(each): each for each in self._results.compared}
        self._sizes: dict[tuple[str, _Key], float] = defaultdict(lambda: math.inf)
        self.examples: dict[tuple[str, tuple[str | None, str, str]], float] = {}
        labels, contrasts, by_seed, intervals = [], [], [], []
        for task in self._results.tasks:
            measured = self._measured(task)  # one task at a time, as this holds a number for each example
            for key, by_method in measured.items():
                counts = (each.examples for own in by_method.values() for each in own.values())
                self.examples[task, key] = min([self._sizes[task, key], *counts])
            intervals += list(self._intervals(task, measured))
            for method, key, gaps, contrast in self._contrasts(task, measured):
                labels.append((task, method, key))
                contrasts.append(contrast)
                if key in self._columns:
                    by_seed += [(task, method, self._columns[key].name, *gap) for gap in gaps.items()]
        tests = verdicts.judged(contrasts).drop(columns=[] if self._results.is_drawn else verdicts.OF_A_SEARCH)
        tests.insert(list(tests).index("claim") + 1, "baseline", [self._results.baselines[each[0]] for each in labels])
        self.main, self.by_group = self._main(labels, tests), self._by_group(labels, tests)
        self.by_seed = pd.DataFrame(by_seed, columns=["task", "method", "metric", "seed", "difference"])
        self.intervals = pd.DataFrame(intervals, columns=_INTERVALS)

    def _measured(self, task: str) -> dict[_Key, dict[str, _BySeed]]:
        """By method. In a study with fresh seeds, only those count."""
        results, of_groups = self._results, self._values_by_group(task)
        found: dict[_Key, dict[str, _BySeed]] = {key: {} for key in self._columns}
        for method, chosen in results.chosen(task).items():
            for row in results.testable(chosen).to_dict("records"):
                trial = results.as_stored(row["trial_id"])
                values = of_groups[method, trial.seed] | {key: row[each.name] for key, each in self._columns.items()}
                values = {key: float(value) for key, value in values.items() if pd.notna(value)}
                places = {name: at for at, name in enumerate(results.plan.groups.get(trial.specification.data.key, ()))}
                wanted = [(Quantity(self._column(key), places.get(key.group)), value) for key, value in values.items()]
                models, goal = results.models(row["trial_id"]), results.plan.goal_of(trial)
                own = evidence.measurements(results.evidence, models, goal, wanted)
                for key, measurement in zip(values, own, strict=True):
                    found.setdefault(key, {}).setdefault(method, {})[trial.seed] = measurement
        return found

    def _values_by_group(self, task: str) -> dict[tuple[str, int], dict[_Key, float]]:
        """By method and seed. It also notes the groups' sizes."""
        groups = self._groups
        found: dict[tuple[str, int], dict[_Key, float]] = defaultdict(dict)
        for table, metrics in ((groups.worst.assign(group=""), WORST.values()), (groups.rows, METRICS[::-1])):
            rows = groups.shown(table[table["task"] == task]).to_dict("records") if len(table) else []
            for metric, row in ((metric, row) for metric in metrics for row in rows):
                key = _Key(row["split"], metric, row["group"])
                found[row["method"], row["seed"]][key] = row[metric]
                for each in (key, _Key(key.split, WORST[metric])) if key.group else ():
                    self._sizes[task, each] = min(self._sizes[task, each], row[EXAMPLES])
        return found

    def _column(self, key: _Key) -> MetricColumn:
        return self._columns.get(key) or MetricColumn(REGISTRY[key.metric], key.split)

    def _contrasts(
        self, task: str, measured: dict[_Key, dict[str, _BySeed]]
    ) -> Iterator[tuple[str, _Key, dict[int, float], Contrast]]:
        results = self._results
        own = results.plan.only(trial for trial in results.plan.trials if trial.setting.task == task)
        primary = [key_of(each) for each in headline.counterparts(own, own.rule)]
        on_test = ON_TEST * own.rule.oracle  # the test's level holds only for examples that took no part in choosing
        for key, by_method in measured.items():
            baseline, measure = results.baselines.get(task), self._column(key)
            theirs = by_method.get(baseline or "", {})
            for method, ours in by_method.items():
                gaps = {seed: evidence.difference(ours[seed], theirs[seed]) for seed in ours if seed in theirs}
                if method == baseline or not gaps:
                    continue
                mismatch = results.mismatch(task, method, column(key.metric, key.split) if key.group else measure)
                remarks = [f"different {mismatch}" * bool(mismatch), results.unreached_thresholds.get((task, method))]
                contrast = Contrast(
                    task=task,
                    column=measure,
                    estimate=None if mismatch else evidence.over_seeds(gaps.values()),
                    is_primary=key in primary,
                    group_size=self._sizes[task, key],
                    flattered=on_test or _lacking("it", ours, theirs),
                    baseline_flattered=on_test or _lacking("the baseline", theirs, ours),
                    settings=(self._budgets.get((task, method), 1), self._budgets.get((task, str(baseline)), 1)),
                    # The draws have no results for single groups, so there the luck is unknown.
                    luck=results.luck(task, method, "" if key.group else measure.name) if results.is_drawn else None,
                    margin=None if key.group else results.plan.margins.get(measure.name),
                    remarks=list(filter(None, remarks)),
                )
                yield method, key, {seed: math.nan if mismatch else gap.value for seed, gap in gaps.items()}, contrast

    def _intervals(self, task: str, measured: dict[_Key, dict[str, _BySeed]]) -> Iterator[tuple[Any, ...]]:
        results = self._results
        seeds = len(results.fresh_seeds or {t.seed for t in results.plan.trials if t.setting.task == task})
        for key, measure in self._columns.items():
            for method, by_seed in measured[key].items():
                estimate = evidence.over_seeds(by_seed.values())
                # Each built-in metric of classes is a fraction.
                is_share = measure.metric.only_for == "classification" or all(
                    each.samplings and each.samplings[0].is_accuracy and 0 <= each.value <= 1
                    for each in by_seed.values()
                )
                ends = estimate.interval_of_share() if is_share else estimate.interval()
                notes = [f"no result on {seeds - estimate.n} of {seeds} seeds"] * (estimate.n < seeds)
                notes += [ON_TEST] * results.plan.rule.oracle
                if min(estimate.examples, self._sizes[task, key]) < FEWEST_TO_MEASURE:
                    ends, notes = (math.nan, math.nan), [*notes, verdicts.TOO_FEW]
                reasons = verdicts.basis(estimate), "; ".join(notes)
                yield task, method, measure.name, estimate.n, estimate.mean, *ends, *reasons

    def _main(self, labels: list[tuple[str, str, _Key]], tests: pd.DataFrame) -> pd.DataFrame:
        rows = {at: (t, m, self._columns[key].name) for at, (t, m, key) in enumerate(labels) if key in self._columns}
        return _labelled(rows, ["task", "method", "metric"], tests)

    def _by_group(self, labels: list[tuple[str, str, _Key]], tests: pd.DataFrame) -> pd.DataFrame:
        rows = {
            at: (task, key.split, key.group, method, key.metric)
            for at, (task, method, key) in enumerate(labels)
            if key.group or (key.metric in WORST.values() and self._sizes[task, key] < math.inf)
        }
        return _labelled(rows, ["task", "split", "group", "method", "metric"], tests)


def _labelled(rows: dict[int, Any], names: list[str], tests: pd.DataFrame) -> pd.DataFrame:
    """`rows` has the labels of some of the tests, by position."""
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=names).join(tests).reset_index(drop=True)


def _lacking(subject: str, own: _BySeed, other: _BySeed) -> str:
    """The seeds that diverge or fail are often the worst, so a mean of the others looks too good."""
    lost = len(other.keys() - own.keys())
    return f"{subject} has no result on {lost} of {len(own.keys() | other.keys())} seeds" if lost else ""
