"""What planning hands on: a plan with its data, which a search can extend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from study.core.plan import Plan
from study.core.records import Outcome
from study.execution.packs import Prepared
from study.store.watcher import Watcher


class Search(Protocol):
    def advance(self, plan: Plan, outcomes: Mapping[str, Outcome]) -> Plan:
        """From outcomes by training to the plan with its next stages, or to the same plan if none is due."""


@dataclass(frozen=True, kw_only=True)
class Planned(Prepared):
    missing_data: str = ""  # a path that is gone. The stored plan then stands for the data, and there are no examples
    recipes: dict[str, str] = field(default_factory=dict)  # by training, its identity without the replicate
    changed_defaults: dict[str, str] = field(default_factory=dict)  # by trial id, which default made it a new training
    stages: Search | None = None

    def caught_up(self, watcher: Watcher, retry_while: Callable[[], bool] | None = None) -> Self:
        """With every stage of a search that follows from what the store has finished. The watcher follows along."""
        plan = self.plan
        while self.stages and plan.unplanned:
            before, plan = plan, self.stages.advance(plan, watcher.outcomes(retry_while))
            if plan is before:
                break
            watcher.follow(plan)
        return self if plan is self.plan else replace(self, plan=plan)
