"""A study's numbers, with what the report calls its methods."""

from collections import Counter, defaultdict
from functools import cached_property

import pandas as pd

from study.analysis import headline, results, tables
from study.analysis.against_baseline import AgainstBaseline, key_of
from study.analysis.by_group import ByGroup
from study.analysis.evidence import Evidence, Quantity
from study.core.columns import MetricColumn
from study.core.plan import Plan, Rule
from study.reporting.report import names


class Results(results.Results):
    """`titles` has each method's name by its label, and `baseline` is the baseline's inside a sentence."""

    def __init__(self, plan: Plan, outcomes: tables.Outcomes, evidence: Evidence, rule: Rule | None = None) -> None:
        super().__init__(plan, outcomes, evidence, rule)
        self.titles = names.methods(list(self.selection.summary["method"].unique()), self.plain.values())
        is_plain = plan.baseline is None or set(self.plain.values()) == {plan.baseline}
        self.baseline = "plain ERM" if is_plain else self.titles[str(plan.baseline)]

    @cached_property
    def by_group(self) -> ByGroup:
        return ByGroup(self)

    @cached_property
    def tests(self) -> AgainstBaseline:
        return AgainstBaseline(self.by_group)

    @cached_property
    def counts(self) -> dict[tuple[str, str], Counter[str]]:
        """By task and method, its trials in each state. Those that a search has still to plan are pending."""
        found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for trial in self.trials.values():
            found[trial.setting.task, trial.setting.method][self.outcomes[trial.id].status] += 1
        for method, count in self.whole_plan.unplanned.items():
            found[method] += Counter(pending=count)
        return dict(found)

    @cached_property
    def totals(self) -> Counter[str]:
        """The study's own trials in each state."""
        return sum((own for (_, method), own in self.counts.items() if method != self.reference), Counter())

    def methods(self, task: str) -> list[str]:
        return [method for own, method in self.counts if own == task]

    def rivals(self, task: str) -> list[str]:
        """The methods but for the baseline, and for one whose only setting is the baseline under another name."""
        same = [self.baselines.get(task)]
        if same == [self.reference]:
            method = self.reference_settings[task].method
            same += [method] * (sum((each.task, each.method) == (task, method) for each in self.plan.settings) == 1)
        return [method for method in self.methods(task) if method not in same]

    def primary(self, task: str) -> MetricColumn:
        """The test counterpart of the metric that was selected on."""
        own = self.plan.only(trial for trial in self.plan.trials if trial.setting.task == task)
        return headline.counterparts(own, own.rule)[0]

    def examples(self, task: str, column: MetricColumn, group: str = "") -> float:
        """How many a column rests on. For one that is not tested, the plan's sizes say so."""
        if (key := (task, key_of(column)._replace(group=group))) in self.tests.examples:
            return self.tests.examples[key]
        trials = {t.tested_fold: t for t in self.plan.trials if t.setting.task == task and not t.only_selects}
        is_divided = trials[0].specification.data.is_divided(str(column.split))
        return self.evidence.examples(list(trials.values()) if is_divided else [trials[0]], Quantity(column))

    @property
    def contest(self) -> str:
        """The noun for what has one winner: a seed, or with folds each fold of a seed."""
        return "selection" if len(self.selection.folds) else "seed"

    def main_tests(self, task: str) -> pd.DataFrame:
        """The primary metric's come first."""
        tests = self.tests.main
        rows = tests[(tests["task"] == task) & tests["metric"].isin([column.name for column in self.main])]
        return rows.sort_values("primary", ascending=False, kind="stable")

    def corruptions(self, task: str) -> dict[str, tuple[str, float | None]]:
        """As `Data.corruptions`, with the other arguments of a user's corruption after its name."""
        found = {}
        for data in (setting.specification.data for setting in self.plan.settings if setting.task == task):
            for split, (name, severity) in data.corruptions.items():
                keys = {
                    k: v for k, v in data.parameters["splits"][split].items() if k not in ("corruption", "severity")
                }
                found[split] = f"{name.rpartition(':')[2]} {names.as_written(keys)}".strip(), severity
        return found
