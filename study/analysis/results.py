"""All the numbers of a report, from one reading of the study, so that they agree even while it runs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.analysis import averages, baseline, draws, folds, headline, loss_definitions, selection, tables
from study.analysis.evidence import Evidence
from study.core.columns import HEADLINE, MetricColumn
from study.core.plan import Plan, Rule, Setting, Trial
from study.core.splits import GROUPS, TEST

_REFERENCE = "plain ERM"


class Results:
    """Where plain ERM is only a setting inside a grid, it is also reported as a method of its own, the `reference`.

    A `rule` takes the place of the study file's.

    Attributes:
        plan: The study's own plan, without the reference and without confirmation trials.
        whole_plan: With those trials.
        is_drawn: Whether the settings are a search's draws, and not a grid.
        fresh_seeds: Those of the confirmation, if the study has one.
        columns: Its metric columns, by name.
        selected_on: The column that its rule selects on.
        headline: The columns of the headline table.
        tradeoff: The axes of the trade-off figure, which the Pareto front is in.
        main: The headline, the norm, and every column of the split `test`.
        compared: Those, and every column of a further test split.
        plain: By task, the method that is plain ERM. A task may have none.
        baselines: By task, the method that the others are compared with: the plan's, or else plain ERM.
        reference_settings: By task, the setting that the reference stands for.
        trials: By id, the reference's too.
        choices: `Selection.by_seed`. Without folds, these are the selected trials.
    """

    def __init__(self, plan: Plan, outcomes: tables.Outcomes, evidence: Evidence, rule: Rule | None = None) -> None:
        of_file, plan = plan, plan if rule in (None, plan.rule) else replace(plan, rule=rule or plan.rule)
        self.plan, self.whole_plan = plan.searched, plan
        self.outcomes, self.evidence = dict(outcomes), evidence
        self.is_drawn = bool(plan.search and plan.search.draws)
        self.fresh_seeds = plan.search.confirmation_seeds if plan.search else []
        self.columns = plan.goal.columns
        self.selected_on, self.headline = self.columns[plan.rule.metric], headline.shown(of_file, plan.rule)
        self.tradeoff = [self.columns[name] for name in plan.headline or HEADLINE]
        summarized = [column.name for column in headline.summarized(plan, plan.rule)]
        on_test = [name for name, column in self.columns.items() if column.split == TEST]
        self.main = [self.columns[name] for name in dict.fromkeys([*plan.headline, *HEADLINE, *on_test, *summarized])]
        self.compared = [*self.main, *(c for c in self.columns.values() if c.role == TEST and c not in self.main)]
        self.tasks = list(dict.fromkeys(setting.task for setting in plan.settings))
        self.reference = _REFERENCE
        while any(setting.method == self.reference for setting in plan.settings):
            self.reference += "'"
        self.plain: dict[str, str] = {}
        self.reference_settings: dict[str, Setting] = {}
        self.trials: dict[str, Trial] = {}
        for task in self.tasks:
            self._add_plain(task)
            self.trials |= {trial.id: trial for trial in plan.trials if trial.setting.task == task}
        self.baselines = dict.fromkeys(self.tasks, plan.baseline) if plan.baseline else self.plain
        self._extended = replace(of_file, trials=tuple(self.trials.values()))
        self._loss_names: dict[str, dict[str, str]] = {}
        self._chosen: dict[str, dict[str, pd.DataFrame]] = {}
        self.selection = selection.select(self._extended, self.outcomes, plan.rule, self._pooled)
        self.choices, self._models = self.selection.by_seed, folds.models(self.trials, self.selection.choices)

    def models(self, trial_id: str) -> folds.Models:
        """The plan's own trials behind a row of `choices`."""
        return [(self.as_stored(trial.id), epoch) for trial, epoch in self._models[trial_id]]

    def _pooled(self, models: folds.Models, columns: Sequence[MetricColumn]) -> Mapping[str, float]:
        return self.evidence.pooled([(self.as_stored(trial.id), epoch) for trial, epoch in models], columns)

    def _add_plain(self, task: str) -> None:
        if method := baseline.plain_method(self.plan, task):
            self.plain[task] = method
        elif found := baseline.reference(self.plan, task):
            self.plain[task], self.reference_settings[task] = self.reference, found
            setting = replace(found, method=self.reference, values={}, edge=False)
            for trial in (trial for trial in self.plan.trials if trial.setting == found):
                twin = replace(trial, id=trial.id + baseline.TWIN, setting=setting)
                self.trials[twin.id], self.outcomes[twin.id] = twin, self.outcomes[trial.id]

    def chosen(self, task: str) -> dict[str, pd.DataFrame]:
        """The selected trials of each method that has any."""
        if task not in self._chosen:
            rows = self.choices[self.choices["task"] == task]
            self._chosen[task] = {str(method): group for method, group in rows.groupby("method", sort=False)}
        return self._chosen[task]

    def as_stored(self, trial_id: str) -> Trial:
        """The plan's own trial, for one of the reference too."""
        return self.trials[trial_id.removesuffix(baseline.TWIN)]

    def further_splits(self, task: str) -> list[str]:
        present = {name for s in self.plan.settings if s.task == task for name in s.specification.data.splits}
        return [split for split in self.plan.goal.further_splits if split in present]

    def copies(self, task: str) -> set[str]:
        """The splits that are corrupted copies."""
        return {split for s in self.plan.settings if s.task == task for split in s.specification.data.corruptions}

    def untested(self) -> Iterator[str]:
        """A sentence for each task or method that has no verdicts."""
        for task in self.tasks:
            tested = {method for method, rows in self.chosen(task).items() if len(self.testable(rows))}
            lacks = f"has no selected trial{' on the fresh seeds' if self.fresh_seeds else ''}"
            if task not in self.baselines:
                yield f"{task}: no setting is plain ERM. Add the method 'mean: {{}}', or name one as report.baseline."
            elif self.baselines[task] not in tested:
                yield f"{task}: the baseline {self.baselines[task]} {lacks}, so nothing is compared with it."
            else:
                methods = dict.fromkeys(each.method for each in self.plan.settings if each.task == task)
                yield from (f"{task}: {each} {lacks}, so it has no verdict." for each in methods if each not in tested)

    def with_every_seed(self, task: str, column: str | None = None) -> set[str]:
        """The methods whose means can be ranked: they have a result, in any one column, on each seed that counts."""
        rows = self.testable(self.choices[self.choices["task"] == task])
        seeds = (rows.dropna(subset=column) if column in rows else rows).groupby("method")["seed"].nunique()
        return set(seeds.index[seeds == rows["seed"].nunique()])

    def measured(self, task: str, columns: Iterable[MetricColumn]) -> list[MetricColumn]:
        """The columns that the task has numbers for: regression has no accuracy."""
        rows = self.choices[self.choices["task"] == task]
        return [column for column in columns if rows[column.name].notna().any()]

    def loss_names(self, split: str) -> dict[str, str]:
        """By trial id. Trials of one task can be compared in their losses only if these names are equal."""
        if split not in self._loss_names:
            self._loss_names[split] = loss_definitions.by_trial(self._extended, split)
        return self._loss_names[split]

    def selected_losses(self, task: str, split: str, methods: Iterable[str] | None = None) -> set[str]:
        """The names of the losses of a task's selected trials."""
        return {self.loss_names(split)[trial.id] for trial in self._selected(task, methods)}

    def has_different_groups(self, task: str, split: str, methods: Iterable[str] | None = None) -> bool:
        """Whether the selected trials of some seed divide a split differently, as a method's own `group` makes them."""
        found = {(t.seed, self.plan.goal_of(t).grouped_splits.get(split)) for t in self._selected(task, methods)}
        return len(found) > len({seed for seed, _ in found})

    def mismatch(self, task: str, method: str, column: MetricColumn) -> str:
        """Why a method cannot be compared with the baseline in a column: "loss", "groups" or ""."""
        split, pair = str(column.split), [method, self.baselines[task]]
        if loss_definitions.depends_on_loss(column) and len(self.selected_losses(task, split, pair)) > 1:
            return "loss"
        return GROUPS if GROUPS in column.metric.inputs and self.has_different_groups(task, split, pair) else ""

    def _selected(self, task: str, methods: Iterable[str] | None) -> list[Trial]:
        chosen = self.chosen(task)
        wanted = [chosen[method] for method in (chosen if methods is None else methods) if method in chosen]
        return [self.trials[trial_id] for rows in wanted for trial_id in rows["trial_id"]]

    def setting_losses(self, split: str) -> "pd.Series[str]":
        """The name of the loss of each row of `settings`."""
        names = {trial.setting: self.loss_names(split)[trial.id] for trial in self.plan.trials}
        return pd.Series([names[setting] for setting in self.plan.settings])

    @cached_property
    def unreached_thresholds(self) -> dict[tuple[str, str], str]:
        """A note by task and method."""
        candidates = selection.candidates(self.plan, self.outcomes, self.plan.rule)
        return selection.unreached_thresholds(self.plan, self.outcomes, candidates)

    @cached_property
    def history(self) -> pd.DataFrame:
        """Of the selected trials."""
        chosen = tuple(self.trials[trial_id] for trial_id in self.selection.choices["trial_id"])
        return tables.evaluated_history(replace(self.plan, trials=chosen), self.outcomes)

    @cached_property
    def settings(self) -> pd.DataFrame:
        """A row for each of the plan's settings, with the number of seeds that `selected` it.

        Each loss has a Pareto front of its own.
        """
        table = averages.settings(self.plan, self.outcomes, [each.name for each in (self.selected_on, *self.main)])
        wins = self.selection.search_choices["trial_id"].map(tables.grid(self.plan)["position"]).value_counts()
        table["selected"] = wins.reindex(table.index, fill_value=0)
        table["pareto"] = False
        for task in self.tasks:
            if columns := self.measured(task, self.tradeoff):
                for _, rows in self.contenders(task, table).groupby(self.setting_losses(TEST)):
                    table.loc[rows.index, "pareto"] = averages.on_pareto_front(rows, columns)
        return table

    def contenders(self, task: str, settings: pd.DataFrame) -> pd.DataFrame:
        """The settings' means, under the metrics' own names. A setting that diverged on any seed is left out."""
        rows = settings[(settings["task"] == task) & (settings["n"] > 0) & (settings["diverged"] == 0)]
        rows = rows[rows["only_in_folds"] == ""] if "only_in_folds" in rows else rows  # they have other test rows
        return rows.rename(columns={f"{column.name}_mean": column.name for column in self.tradeoff})

    def testable(self, rows: pd.DataFrame) -> pd.DataFrame:
        """In a study with fresh seeds, no verdict rests on the seeds that chose."""
        return rows[rows["seed"].isin(self.fresh_seeds)] if self.fresh_seeds else rows

    @cached_property
    def draws(self) -> list[draws.Draws]:
        return draws.finished(self.plan, self.outcomes)

    def luck(self, task: str, method: str, column: str) -> float:
        """The deviation that other draws would give a method's difference from the baseline. NaN if it is unknown."""
        sides = [side for side in (method, self.baselines[task]) if side != self.reference]
        return math.hypot(*(self._luck.get((task, side), {}).get(column, math.nan) for side in sides))

    @cached_property
    def _luck(self) -> dict[tuple[str, str], dict[str, float]]:
        compared = [column.name for column in self.compared]
        return {(each.task, each.method): draws.luck(self.plan, each, compared) for each in self.draws}

    @cached_property
    def losses(self) -> dict[str, NDArray[Any]]:
        """By trial id, for the selected trials that have them stored at their selected epoch."""
        found = {trial_id: self.evidence.losses(self.models(trial_id)) for trial_id in self.choices["trial_id"]}
        return {key: np.sort(losses).astype(float) for key, losses in found.items() if losses is not None}

    def distributions(self, task: str) -> dict[str, list[NDArray[Any]]]:
        """Each seed's sorted losses, for the methods that have them for every seed. A part would be a biased sample."""
        return {
            method: [self.losses[trial_id] for trial_id in rows["trial_id"]]
            for method, rows in self.chosen(task).items()
            if all(trial_id in self.losses for trial_id in rows["trial_id"])
        }

    @cached_property
    def tail_risks(self) -> pd.DataFrame:
        rows = []
        for task in self.tasks:
            for method, seeds in self.distributions(task).items():
                risks = pd.DataFrame(map(averages.tail_risks, seeds))
                spread = {
                    f"{risk}_{name}": risks[risk].agg(name) for risk in averages.TAIL_RISKS for name in ("mean", "std")
                }
                rows.append({"task": task, "method": method, "n": len(seeds)} | spread)
        return pd.DataFrame(rows)
