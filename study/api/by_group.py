"""Finds a trial's results by group: in its history, or else from its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from study.api.artifacts import TrialArtifacts
from study.api.readers import StudyReader
from study.core.by_group import GroupValues
from study.core.plan import Plan, Trial

if TYPE_CHECKING:
    from study.execution.weights import Evaluator


@dataclass
class GroupReader:
    """`data` is where the data set is now, if it has moved."""

    source: StudyReader
    plan: Plan
    data: Path | None
    artifacts: Callable[[Trial, int], TrialArtifacts]

    def applies_to(self, trial: Trial) -> bool:
        return bool(self.plan.goal_of(trial).grouped_splits)

    def stored(self, trial: Trial, epoch: int) -> GroupValues:
        return self.source.groups(trial, self.plan.goal_of(trial), epoch)

    def measured(self, trial: Trial, epoch: int) -> GroupValues:
        return self.stored(trial, epoch) or self.artifacts(trial, epoch).groups(
            self.plan.goal_of(trial), self._evaluator
        )

    @cached_property
    def _evaluator(self) -> "Evaluator":
        from study.data import readers
        from study.execution.weights import Evaluator

        return Evaluator(lambda data: readers.find_again(data, self.data))
