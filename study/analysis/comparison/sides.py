"""The studies that are compared, and which of their tasks and methods correspond."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from study.analysis import folds, loss_definitions, searches, selection
from study.analysis.evidence import Evidence
from study.analysis.selection import Selection
from study.analysis.tables import Outcomes
from study.core.plan import Plan, Trial
from study.core.search import CONFIRM

Tasks = dict[str, dict[str, str]]  # for each task that is shown, its name in each study that has it, by label
Chosen = dict[int, tuple[Trial, dict[Any, Any]]]  # by seed, a selected trial and its row


@dataclass(frozen=True)
class Side:
    """One of the studies. `plan.rule` is its file's, and `selection.rule` the one that selected."""

    label: str
    plan: Plan
    outcomes: Outcomes
    selection: Selection
    evidence: Evidence

    @cached_property
    def methods(self) -> dict[str, list[str]]:
        """By task."""
        rows = self.selection.summary.groupby("task", sort=False)["method"]
        return {str(task): list(methods) for task, methods in rows}

    def chosen(self, task: str, method: str) -> Chosen:
        rows = self.selection.by_seed
        records = rows[(rows["task"] == task) & (rows["method"] == method)].to_dict("records")
        return {row["seed"]: (self._trials[row["trial_id"]], row) for row in records}

    @cached_property
    def models(self) -> dict[str, folds.Models]:
        """By the id of a `chosen` trial, it and those of its seed's other folds."""
        return folds.models(self._trials, self.selection.choices)

    def doubts(self, task: str, method: str) -> Iterator[str]:
        """Why a verdict on a method's selected trials may say little about the method. The summary has the details."""
        if count := self._without_result[task, method]:
            yield f"{count} trial{'s have' if count > 1 else ' has'} no result yet"
        yield from (words for words, methods in self._warnings.items() if (task, method) in methods)

    def is_unconfirmed(self, task: str, method: str) -> bool:
        """Whether its numbers are from the seeds that chose it, in a study that asks for fresh ones."""
        stages = {trial.setting.stage for trial, _ in self.chosen(task, method).values()}
        return bool(self.plan.search and self.plan.search.confirmation_seeds) and CONFIRM not in stages

    def lost_seeds(self, task: str, method: str) -> set[int]:
        """Those on which it should have a selected trial, and has none."""
        fresh = self.plan.search.confirmation_seeds if self.plan.search else []
        return set(fresh or (trial.seed for trial in self.plan.trials)) - self.chosen(task, method).keys()

    @cached_property
    def _without_result(self) -> Counter[searches.Method]:
        lacking = (trial for trial in self.plan.trials if not self.outcomes[trial.id].is_finished)
        return Counter((trial.setting.task, trial.setting.method) for trial in lacking)

    @cached_property
    def _warnings(self) -> dict[str, dict[searches.Method, str]]:
        plan, outcomes, rule = self.plan, self.outcomes, self.selection.rule
        candidates = selection.candidates(plan, outcomes, rule)
        return {
            "the search is unfinished": searches.unfinished(plan, outcomes),
            "the rule selects among different losses": loss_definitions.selected_among(plan, rule),
            "a learned threshold never arrived": selection.unreached_thresholds(plan, outcomes, candidates),
        }

    @cached_property
    def _trials(self) -> dict[str, Trial]:
        return {trial.id: trial for trial in self.plan.trials}


def matched_tasks(sides: Sequence[Side]) -> Tasks:
    """By name. But the first study's only task meets every task of a study that has none of that name."""
    first, *later = sides
    if all(len(side.methods) == 1 for side in sides):
        names = {side.label: next(iter(side.methods)) for side in sides}
        return {" / ".join(dict.fromkeys(names.values())): names}
    tasks: Tasks = {}
    only, *others = first.methods
    for side in later:
        for task in side.methods:
            theirs = task if others or only in side.methods else only
            known = {first.label: theirs} if theirs in first.methods else {}
            tasks.setdefault(task if theirs == task else f"{only} / {task}", known)[side.label] = task
    matched = {names.get(first.label) for names in tasks.values()}
    return {task: {first.label: task} for task in first.methods if task not in matched} | tasks


def places(sides: Sequence[Side]) -> Iterator[tuple[str, str, list[tuple[Side, str]]]]:
    """Each task and method, with the studies that have it and their names for the task."""
    for shown, names in matched_tasks(sides).items():
        having = [(side, names[side.label]) for side in sides if side.label in names]
        for method in dict.fromkeys(method for side, task in having for method in side.methods[task]):
            yield shown, method, [(side, task) for side, task in having if method in side.methods[task]]
